"""4D-OR's roles and phases. A phase file is `{"roll_in": [first scan, last scan], ...}`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, TypeAdapter

from ....core.errors import warn
from ....core.files import read_json, reading
from ....core.graphs import Annotations
from ....core.manifest import is_staff
from ....core.takes import ScanId, Take
from ...folders import Folder
from ...label_files import Labels
from .download import MAX_SCANS

PHASE_FILE = "phase_to_frames_{}.json"
IN_A_CLONE = "surgery_phase_recognition/phases_to_frames"
Number = Annotated[int, Field(ge=0, le=MAX_SCANS)]
Span = tuple[Number, Number]


def _listed(spans: object) -> object:
    return spans if isinstance(spans, list) and all(isinstance(own, list) for own in spans) else [spans]


_PHASES = TypeAdapter(dict[str, Annotated[list[Span], BeforeValidator(_listed)]])


def _read_phases(path: Path, take: Take) -> dict[ScanId, str]:
    phases: dict[ScanId, str] = {}
    with reading(path, "phase file"):
        for name, spans in _PHASES.validate_python(read_json(path, "phase file")).items():
            for first, last in spans:
                if last < first or not name.strip():
                    raise ValueError(f"{name!r} needs a name, and must not end before it starts")
                for number in range(first, last + 1):
                    if (other := phases.setdefault(ScanId(take, number), name.strip())) != name.strip():
                        raise ValueError(f"scan {number} is in both {other} and {name}. A phase includes its last scan")
    return phases


def phase_record(spans: Iterable[tuple[str, int, int]]) -> dict[str, object]:
    """From each phase's name, first and last scan. One that recurs gets a list of such pairs."""
    by_name: dict[str, list[tuple[int, int]]] = {}
    for name, first, last in spans:
        by_name.setdefault(name, []).append((first, last))
    return {name: own[0] if len(own) == 1 else own for name, own in by_name.items()}


def annotations_of(labels: Labels) -> Annotations:
    """Phase files lie beside the label files, or where a clone of 4D-OR's code has them."""
    known = Annotations()
    for scan, roles in labels.roles.items():
        entities = labels.graphs[scan].entities if scan in labels.graphs else {}
        if own := {name: role for name, role in sorted(roles.items()) if role and is_staff(name) and name in entities}:
            known.roles[scan] = own
    lasts = {scan.take: scan for scan in sorted(labels.graphs)}
    spellings: dict[str, str] = {}
    for file, takes in labels.files.items():
        beside, in_clone = Folder(file.parent), Folder(file.absolute().parent.parent / IN_A_CLONE)
        for take in sorted(takes):
            name = PHASE_FILE.format(take)
            if path := beside.find(name) or beside.find(f"phases_to_frames/{name}") or in_clone.find(name):
                phases = _read_phases(path, take)
                known.phases |= {scan: spellings.setdefault(own.casefold(), own) for scan, own in phases.items()}
                if phases and max(phases) > lasts[take]:
                    warn(
                        f"{path} goes on to scan {max(phases).number:,}, but the labels end at {lasts[take].number:,}."
                    )
    return known
