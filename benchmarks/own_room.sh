#!/usr/bin/env bash
# The tables under "A room without a cloud" in docs/simulation.md. It trains eight small models on one core.
#
#     benchmarks/own_room.sh FOLDER RUN    # A run of demo-paper on demo/cache.
set -euo pipefail
demo=$(realpath "$2")
mkdir -p "$1" && cd "$1"
export OMP_NUM_THREADS=1

prepared() {
    tritemp prepare --data "$1" --cache "$1-cache" --config demo-paper
    tritemp embed-text --cache "$1-cache" --model HuggingFaceTB/SmolLM2-135M-Instruct
}

tritemp simulate boxed --layout plain --scans 400 --seed 2
[ -d bare ] || { cp -al boxed bare && rm bare/*/*_boxes.json; }
for room in boxed bare; do
    prepared $room
    tritemp train --cache $room-cache --run $room-run
    tritemp report --run $room-run
done

# One labelled take to learn from, in a room where no entity or predicate has the name that the demo knows.
if [ ! -d other ]; then
    tritemp simulate other --layout plain --seed 5 --take 1 --take 2 --take 6
    rm other/manifest.toml
    sed -i -E 's/\b(Patient|instrument|[a-z]+_(table|equipment)|[A-Z][a-z]+ing(On)?|CloseTo)\b/the_\1/g' other/*/{labels.csv,*.json}
    tritemp init other
    sed -i 's/^val = .*/val = []/; s/^test = .*/test = ["take02", "take06"]/; s/"the /"/' other/manifest.toml
fi
prepared other
for seed in 0 1 2; do
    recipe=(--cache other-cache --set train.epochs=48 --set train.seed=$seed)
    tritemp train --run scratch-$seed "${recipe[@]}" --set name=scratch
    tritemp train --run tuned-$seed "${recipe[@]}" --set name=tuned --init-from "$demo"
done
tritemp compare scratch-? tuned-?
