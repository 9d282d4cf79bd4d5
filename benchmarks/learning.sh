#!/usr/bin/env bash
# The tables of docs/simulation.md. It should take about ten hours on one core, and resumes if it is run again.
#
#     benchmarks/learning.sh FOLDER /path/to/relationships_validation.json
set -euo pipefail
labels=$(realpath "$2")
here=$(realpath "$(dirname "$0")")
mkdir -p "$1" && cd "$1"
export OMP_NUM_THREADS=1
stand_in=HuggingFaceTB/SmolLM2-135M-Instruct
recipe=(--config demo-paper --set train.epochs=10 --set train.validate_every=2)

splits() {
    sed "s/^train = .*/$1/; s/^val = .*/val = [2, 10]/; s/^test = .*/$2/" "$here/../data_manifests/4d-or.toml"
}

# Takes 4 and 8 act out the real labels. One is trained on, and the other is held out beside a scripted take.
splits 'train = [1, 3, 4, 5, 7, 9]' 'test = [6, 8]' > splits.toml
tritemp simulate room --labels "$labels" --scans 400 --seed 2 --manifest splits.toml
tritemp prepare --data room --config demo
tritemp embed-text --model $stand_in
tritemp cache-features

for seed in 0 1 2; do
    tritemp train --run plus-$seed --set train.seed=$seed
    tritemp report --run plus-$seed
    tritemp train --run modules-$seed --set train.seed=$seed --set train.epochs=12 --set model.window=3 \
        --set model.spots.enabled=false --set model.view_temp.enabled=true --set model.point_temp.temporal=true
    tritemp report --run modules-$seed
done

tritemp train --run long "${recipe[@]}" --set train.epochs=18
tritemp report --run long

# The full-size model, with only its resolution, anchors and schedule scaled down.
splits "train = [1, 3, 4, 5, 7, 9, $(seq -s ', ' 13 22)]" 'test = [6, 8, 11]' > frozen-splits.toml
tritemp simulate frozen-room --labels "$labels" --scans 200 --seed 3 --manifest frozen-splits.toml
tritemp prepare --data frozen-room --cache frozen-cache --config frozen \
    --set prepare.frames.short_side=384 --set prepare.points.anchors=1024
tritemp embed-text --cache frozen-cache --model $stand_in
tritemp cache-features --cache frozen-cache
tritemp train --cache frozen-cache --run frozen --set train.epochs=12 --set train.validate_every=4
tritemp report --run frozen

if [ ! -d bare-cache ]; then
    cp -al room bare-room && rm -r bare-room/instance_labels
    cp -a cache bare-cache
fi
tritemp prepare --data bare-room --cache bare-cache
tritemp train --cache bare-cache --run withheld "${recipe[@]}"
tritemp report --run withheld

tritemp ablate inputs --out ablate --seeds 1 "${recipe[@]}"
tritemp train --run ablate/without-text/seed-0 "${recipe[@]}" --set model.text=none
tritemp compare ablate/full/seed-0 ablate/without-text/seed-0
python "$here/cues.py" ablate/*/seed-0

seeds() {
    local name=$1 count=$2
    shift 2
    for ((seed = 0; seed < count; seed++)); do
        tritemp train --run "speed/$name-$seed" "${recipe[@]}" "${@/#/--set=}" --set train.seed=$seed
    done
}
seeds bf16 4
seeds fp32 4 machine.precision=fp32
seeds clips 3 train.batch=16 train.clip=4
seeds longer 3 train.batch=16 train.clip=4 train.epochs=25 train.validate_every=5
seeds pairs 3 train.batch=16 train.clip=2
seeds fp32-pairs 3 train.batch=16 train.clip=2 machine.precision=fp32
seeds scaled 1 train.batch=32 train.clip=4 train.learning_rate=4e-3
tritemp compare speed/*

# The paper's model, pretrained and with its backbone trained, on eight scenes.
tritemp simulate few --take 1 --scans 8
tritemp prepare --data few --cache few-cache --set prepare.frames.short_side=128 --set prepare.points.anchors=256
tritemp embed-text --cache few-cache --model $stand_in
tritemp train --cache few-cache --run few-run --set 'train.augment.short_sides=[128]' --set train.epochs=250 \
    --set train.validate_every=250 --set train.learning_rate=4e-4 --set train.warmup_steps=20
tritemp report --run few-run --split train
