"""`tritemp export`: a folder that predicts anywhere, without the cache, the language model or the network."""

from pathlib import Path

from ..answers.learnt import LEARNT, learn, read_learnt, teaching_takes
from ..cache.reader import Cache
from ..cache.text import LLAVA_MED
from ..core.config import MachineSettings, override
from ..core.errors import InputError
from ..core.files import write_json, write_text
from ..core.manifest import Split
from ..core.writing import publishing
from ..predict.decoding import Decoding, read_decoding
from ..predict.decoding_file import update_decoding
from ..predict.runner import Runner
from ..runs.record import BEST, DECODING, RECORD, RunRecord, read_run, write_run
from ..runs.saved import SavedModel
from ..runs.weights import Weights
from .evaluate import evaluate_split
from .templating import render

CARD = "README.md"
_SCORED: tuple[Split, ...] = ("val", "test")


def _portable(model: str) -> str:
    """A folder's name without the path, which is of no use on another machine."""
    return Path(model).name if Path(model).is_absolute() else model


def _require_no_other_model(out: Path, model: SavedModel, decoding: Decoding) -> None:
    """An export may give way to the same weights, or to those of its own run when that has trained on."""
    if not (out / RECORD).exists() or not (out / BEST).exists():
        return
    there, own = read_run(out), model.record
    theirs = read_decoding(out / DECODING, there.manifest) if (out / DECODING).exists() else None
    if theirs and theirs.is_by_hand and theirs.hash() not in (decoding.hash(), Decoding().hash()):
        raise InputError(
            f"{out / DECODING} was set by hand. To export with it, copy it into {model.folder}. Else remove it."
        )
    same_run = (
        there.recipe == own.recipe_hash()
        and there.config.train.seed == own.config.train.seed
        and (there.steps_taken or 0) < (model.steps_taken or 0)
    )
    if not same_run and Weights(out / BEST).checksum != model.weights.checksum:
        raise InputError(f"{out} holds another model, which would be lost. Name another --out, or remove it.")


def _portable_record(model: SavedModel) -> RunRecord:
    record = model.record.model_copy(update={"cache": None, "initialised_from": None, "steps_taken": model.steps_taken})
    record.recipe = model.record.recipe_hash()
    record.text_model = record.text_model and _portable(record.text_model)
    names = {
        "model.backbone.weights": _portable(model.config.model.backbone.weights),
        "model.text": record.text_model or "none",
    }
    machine = MachineSettings(precision=model.machine.precision)
    record.config = override(record.config, names).model_copy(update={"machine": machine})
    return record


def export_model(model: SavedModel, cache: Cache, out: Path) -> None:
    runner = Runner(model)
    decoding = update_decoding(runner, cache.path)
    _require_no_other_model(out, model, decoding)
    evaluations = {
        split: evaluate_split(runner, cache, split, decoding) for split in _SCORED if cache.has_labels(split)
    }
    record = _portable_record(model)
    learnt = read_learnt(model.folder / LEARNT) if (model.folder / LEARNT).exists() else learn(teaching_takes(cache))
    text_models = {record.text_model, *(ancestor.text_model for ancestor in record.history.ancestors)} - {None}
    llava_med = Path(LLAVA_MED).name
    card = render(
        "card.md.jinja",
        record=record,
        evaluations=evaluations,
        text_models=text_models,
        llava_med=llava_med,
    )
    with publishing(out, "model", [BEST, DECODING, LEARNT, CARD, RECORD], precious=[CARD]) as draft:
        (draft / BEST).write_bytes(model.weights.content())
        write_json(draft / DECODING, decoding.model_dump(), indent=None)
        write_json(draft / LEARNT, learnt.model_dump(), indent=None)
        write_text(draft / CARD, card)
        write_run(draft, record)
