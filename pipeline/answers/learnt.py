"""What has been learnt of roles and phases, and `summary.json`, which carries it in an exported model."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from ..cache.annotations import read_annotations
from ..cache.reader import Cache
from ..core.files import read_json, reading, require_format
from ..core.takes import Take
from .actions import learn_lasting
from .phases import PhaseModel, learn_phases
from .roles import RoleModel, learn_roles
from .takes import TakeGraphs, by_take

FORMAT = 1
LEARNT = "summary.json"


class Learnt(BaseModel):
    format: int = FORMAT
    roles: RoleModel | None = None
    phases: PhaseModel | None = None
    lasting: list[str] = []
    takes: list[Take] = []
    """Those that it was learnt from."""


def read_learnt(path: Path) -> Learnt:
    with reading(path, "model of roles and phases"):
        content = read_json(path, "model of roles and phases")
        require_format(content["format"], FORMAT, path)
        return Learnt.model_validate(content)


def teaching_takes(cache: Cache) -> list[TakeGraphs]:
    """The test split teaches nothing."""
    known = read_annotations(cache.path)
    graphs = cache.graphs("train") | cache.graphs("val") if known.roles or known.phases else {}
    return by_take(graphs, cache.timeline, known)


def learn(takes: Sequence[TakeGraphs]) -> Learnt:
    used = [take for take in takes if any(take.roles) or any(take.phases)]
    names = [take.take for take in used]
    return Learnt(roles=learn_roles(takes), phases=learn_phases(takes), lasting=learn_lasting(used), takes=names)


def _for_each[Model](
    wanted: Collection[Take], labelled: Sequence[TakeGraphs], fit: Callable[[Sequence[TakeGraphs]], Model]
) -> dict[Take, tuple[Model, tuple[Take, ...]]]:
    @cache
    def fitted(names: tuple[Take, ...]) -> Model:
        return fit([take for take in labelled if take.take in names])

    others = tuple(take.take for take in labelled if take.take not in wanted)
    teachers = {name: others or tuple(take.take for take in labelled if take.take != name) for name in wanted}
    return {name: (fitted(names), names) for name, names in teachers.items()}


def learn_for(wanted: Collection[Take], labelled: Sequence[TakeGraphs]) -> dict[Take, Learnt]:
    """From the takes that are not wanted. If there are none, each is learnt from the others, and never from itself."""
    roles = _for_each(wanted, [take for take in labelled if any(take.roles)], learn_roles)
    phases = _for_each(wanted, [take for take in labelled if any(take.phases)], learn_phases)
    lasting = cache(lambda names: learn_lasting([take for take in labelled if take.take in names]))
    learnt = {}
    for name in wanted:
        (role_model, role_takes), (phase_model, phase_takes) = roles[name], phases[name]
        takes = tuple(sorted({*role_takes, *phase_takes}))
        learnt[name] = Learnt(roles=role_model, phases=phase_model, lasting=lasting(takes), takes=list(takes))
    return learnt
