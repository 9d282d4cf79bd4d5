"""`tritemp export`: a folder that predicts anywhere, without the cache, the language model or the network."""

from pathlib import Path

from ..cache.text import LLAVA_MED
from ..config import MachineSettings, override
from ..errors import InputError
from ..files import write_json, write_text
from ..manifest import Split
from ..report.evaluation import evaluate_run
from ..report.page import render
from ..train.run import BEST, DECODING, RECORD, read_run, write_run
from ..train.weights import Weights
from ..writing import publishing
from .decoding import Decoding, read_decoding
from .saved import SavedModel

CARD = "README.md"
_SCORED: tuple[Split, ...] = ("val", "test")


def _portable(model: str) -> str:
    """A folder's name without the path, which is of no use on another machine."""
    return Path(model).name if Path(model).is_absolute() else model


def _require_no_other_model(out: Path, saved: SavedModel) -> None:
    """An export may give way to the same weights, or to those of its own run when that has trained on."""
    if not (out / RECORD).exists() or not (out / BEST).exists():
        return
    there, own = read_run(out), saved.record
    decoding = read_decoding(out / DECODING, there.manifest) if (out / DECODING).exists() else None
    if decoding and decoding.is_by_hand and decoding.hash() not in (saved.decoding.hash(), Decoding().hash()):
        raise InputError(
            f"{out / DECODING} was set by hand. To export with it, copy it into {saved.folder}. Else remove it."
        )
    same_run = (
        there.recipe == own.recipe_hash()
        and there.config.train.seed == own.config.train.seed
        and (there.steps_taken or 0) < (saved.steps_taken or 0)
    )
    if not same_run and Weights(out / BEST).checksum != saved.weights.checksum:
        raise InputError(f"{out} holds another model, which would be lost. Name another --out, or remove it.")


def export(saved: SavedModel, out: Path) -> None:
    _require_no_other_model(out, saved)
    evaluations = {split: evaluate_run(saved, split) for split in _SCORED if saved.truth(split)}
    record = saved.record.model_copy(update={"cache": None, "initialised_from": None, "steps_taken": saved.steps_taken})
    record.recipe = saved.record.recipe_hash()
    record.text_model = record.text_model and _portable(record.text_model)
    names = {
        "model.backbone.weights": _portable(saved.config.model.backbone.weights),
        "model.text": record.text_model or "none",
    }
    machine = MachineSettings(precision=saved.machine.precision)
    record.config = override(record.config, names).model_copy(update={"machine": machine})
    text_models = {record.text_model, *(ancestor.text_model for ancestor in record.history.ancestors)} - {None}
    llava_med = Path(LLAVA_MED).name
    card = render("card.md.jinja", record=record, evaluations=evaluations, text_models=text_models, llava_med=llava_med)
    with publishing(out, "model", [BEST, DECODING, CARD, RECORD], precious=[CARD]) as draft:
        (draft / BEST).write_bytes(saved.weights.content())
        write_json(draft / DECODING, saved.decoding.model_dump(), indent=None)
        write_text(draft / CARD, card)
        write_run(draft, record)
