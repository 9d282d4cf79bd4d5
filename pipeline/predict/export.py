"""`tritemp export`: a folder that predicts anywhere, without the cache, the language model or the network."""

import shutil
from pathlib import Path

from ..cache.text import LLAVA_MED
from ..config import MachineSettings, override
from ..files import owning, replacing, write_json, write_text
from ..manifest import Split
from ..report.evaluation import evaluate_run
from ..report.page import render
from ..train.run import BEST, DECODING, RECORD, write_run
from .saved import SavedModel

CARD = "README.md"
_SCORED: tuple[Split, ...] = ("val", "test")


def _portable(model: str) -> str:
    """A folder's name without the path, which is of no use on another machine."""
    return Path(model).name if Path(model).is_absolute() else model


def export(saved: SavedModel, out: Path) -> None:
    evaluations = {split: evaluate_run(saved, split) for split in _SCORED if saved.truth(split)}
    record = saved.record.model_copy(update={"cache": None, "initialised_from": None})
    record.text_model = record.text_model and _portable(record.text_model)
    names = {
        "model.backbone.weights": _portable(saved.config.model.backbone.weights),
        "model.text": record.text_model or "none",
    }
    machine = MachineSettings(precision=saved.machine.precision)
    record.config = override(record.config, names).model_copy(update={"machine": machine})
    llava_med = record.text_model is not None and record.text_model.endswith(Path(LLAVA_MED).name)
    with owning(out, "model", [BEST, DECODING, RECORD, CARD]):
        (out / RECORD).unlink(missing_ok=True)  # Written last: without it, a cut export is not taken for a model.
        with replacing(out / BEST) as partial:
            shutil.copyfile(saved.weights, partial)
        write_json(out / DECODING, saved.decoding.model_dump(), indent=None)
        write_text(out / CARD, render("card.md.jinja", record=record, evaluations=evaluations, llava_med=llava_med))
        write_run(out, record)
