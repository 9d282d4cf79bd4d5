"""The precision table of docs/speed.md: single samples of the real photos at short side 480, against float32.

    python benchmarks/precision.py [WEIGHTS]

It starts from DETR, as a new run does, or from the weights of a run of the paper's model with SmolLM2's embeddings.
The GPU's row is worked out on the CPU: the backbone's convolutions take and give float16, and sum in float32.
"""

import sys
from contextlib import ExitStack, chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tritemp.model import half_precision
from tritemp.model.losses import Criterion, count_targets
from tritemp.model.network import TriTempOR
from tritemp.model.tensors import Shape
from tritemp.pipeline.cache.clips import ScanReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.choices import Request
from tritemp.pipeline.core.resources import reuse_freed_memory
from tritemp.pipeline.prepare.build import build_cache
from tritemp.pipeline.prepare.job import Job
from tritemp.pipeline.runs.checkpoints import load_weights
from tritemp.pipeline.runs.pretrained import load_pretrained
from tritemp.pipeline.runs.record import weights_of
from tritemp.pipeline.runs.weights import Weights
from tritemp.pipeline.train.batches import TrainingBatches

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from real_take import write_real_takes

SAMPLES, WIDTH_PX, TEXT_WIDTH = 6, 2048, 576


class TensorCores(TorchDispatchMode):
    def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
        convolutions = torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default
        if operation in convolutions and args[0].dtype == torch.float16:
            results = operation(*tree_map_only(torch.Tensor, torch.Tensor.float, args))
            return tree_map_only(torch.Tensor, torch.Tensor.half, results)
        return operation(*args, **(kwargs or {}))


def measure(model, criterion, batch, path: str, assignment=None):
    """The gradient, the boxes of the training step and of a prediction, and the assignment that the losses used."""
    model.zero_grad()
    assign, used = criterion._assign, []
    with ExitStack() as stack:
        if path == "GPU":
            stack.enter_context(mock.patch.object(half_precision, "is_float16_quick", lambda _: True))
            stack.enter_context(TensorCores())
        with torch.autocast("cpu", enabled=path != "float32"):
            outputs = model(batch.clips)
        with torch.autocast("cpu", enabled=path != "float32"), torch.no_grad():
            boxes = model(batch.clips).detections.boxes[-1]

        def choose(*costs):
            used.append(assign(*costs) if assignment is None else assignment)
            return used[0]

        with mock.patch.object(criterion, "_assign", choose):
            criterion(outputs, batch.targets, count_targets(batch.targets)).total.backward()
    gradient = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])
    return gradient.double(), torch.stack([outputs.detections.boxes[-1].detach(), boxes]), used[0]


def compare(model, criterion, batch, path: str, exact) -> tuple[float, ...]:
    gradient, boxes, assignment = measure(model, criterion, batch, path)
    held = gradient if torch.equal(assignment, exact[2]) else measure(model, criterion, batch, path, exact[2])[0]
    distances = (100 * float((found - exact[0]).norm() / exact[0].norm()) for found in (gradient, held))
    return *distances, *(WIDTH_PX * (boxes - exact[1]).abs().flatten(1).amax(dim=1)).tolist()


def main(folder: Path, weights: Path | None) -> None:
    reuse_freed_memory()
    write_real_takes(folder)
    with chdir(folder):
        build_cache(Job.resolve(None), folder / "cache", workers=1, trust_geometry=True)
    config = Request.read("paper", ["model.dropout=0", "train.batch=1", "train.augment.short_sides=[480]"]).config()
    batches = TrainingBatches(ScanReader(Cache(folder / "cache"), config.model.views), config)
    torch.manual_seed(0)
    model = TriTempOR(config.model, Shape(unique=6, predicates=14, span=3, text_width=TEXT_WIDTH))
    if weights:
        load_weights(model, Weights(weights_of(weights) if weights.is_dir() else weights))
    else:
        load_pretrained(config.model, model.backbone, model.detector, model.view_temp)
    criterion, results = Criterion(config.loss, 6, 8, torch.randn(7, 14, 7, TEXT_WIDTH)), {"CPU": [], "GPU": []}
    for sample in range(SAMPLES):
        exact = measure(model, criterion, batch := batches[sample][0], "float32")
        for path, rows in results.items():
            rows.append(compare(model, criterion, batch, path, exact))
    print("| Median and worst | Gradient, % | With float32's assignment | Box in training, px | In prediction |")
    print("|---|---|---|---|---|")
    for path, rows in results.items():
        cells = [f"{column.quantile(0.5):.1f}, {column.max():.1f}" for column in torch.tensor(rows).T]
        print(f"| {path} | {' | '.join(cells)} |")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary), Path(sys.argv[1]).resolve() if sys.argv[1:] else None)
