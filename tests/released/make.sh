#!/usr/bin/env bash
# Makes 0.1.0.tar.xz with that release's own code. Run it from this folder, with the project's environment active.
# The archive holds what users stored, the figures that the release gave, and its docs. It has no recordings.
set -euo pipefail
here=$PWD
work=/tmp/tritemp-0.1.0
mkdir "$work" "$work/code" "$work/code/tritemp" "$work/stored"
git -C ../.. archive 1fcadce | tar -x -C "$work/code/tritemp"
pip install --quiet --no-deps --target "$work/code" fpsample==0.3.3
export PYTHONPATH=$work/code OMP_NUM_THREADS=1
cd "$work/stored"
tritemp() { python -m tritemp "$@"; }

# The backbone's weights repeat, so that they compress. The language model is tiny and random.
python - <<'END'
import torch
import transformers
from safetensors.torch import save_file
from tritemp.model.backbone import ResNet

torch.manual_seed(0)
weights = ResNet(2).state_dict()
for name, tensor in weights.items():
    values = tensor.flatten()
    weights[name] = values[torch.arange(len(values)) % 1021].view(tensor.shape)
save_file(weights, "../resnet.safetensors")
config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2)
transformers.GPT2Model(config).save_pretrained("../language-model")
transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2").save_pretrained("../language-model")
END
cp ../code/tritemp/tests/tiny.toml .
cp -r ../code/tritemp/docs ../code/tritemp/README.md .
rm docs/*.jpg
settings=(--config tiny.toml --set prepare.frames.short_side=64 --set model.backbone.weights=../resnet.safetensors
    --set train.epochs=60 --set train.validate_every=20 --set train.detector_rate=0.5 --set machine.log_every=1)

tritemp simulate ../room --scans 10 --width 128 --take 1 --take 2 --take 4
tritemp prepare --data ../room "${settings[@]}"
tritemp embed-text --model ../language-model
tritemp cache-features
cp -r ../room/labels .

tritemp train --run half --max-steps 90
cp -r half finished
tritemp train --run finished
rm finished/checkpoint.safetensors finished/last.safetensors
mkdir figures
tritemp report --run half --out figures/half
tritemp report --run finished --out figures/finished
tritemp export --run finished --out model
tritemp predict --run finished --out predictions
tritemp report --predictions predictions/predictions.json --labels labels --match best --out figures/file
tritemp report --predictions predictions/predictions.json --cache cache --match boxes --out figures/boxes
rm figures/*/report.html

tar --sort=name --owner=0 --group=0 -c . | xz -9e > "$here/0.1.0.tar.xz"
rm -r "$work"
