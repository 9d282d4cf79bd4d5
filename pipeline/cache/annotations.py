"""The roles and phases that the labels give. No network reads them, so they are no part of any block."""

from pathlib import Path

from ..core.files import reading
from ..core.graphs import Annotations
from ..core.takes import ScanId
from .blocks import METADATA, read_group, write_group

GROUP = "annotations"


def write_annotations(cache: Path, known: Annotations) -> None:
    roles = {str(scan): dict(own) for scan, own in known.roles.items()}
    write_group(cache / GROUP, {"roles": roles, "phases": {str(scan): own for scan, own in known.phases.items()}})


def has_annotations(cache: Path) -> bool:
    """A cache of an earlier release has none until it is prepared again."""
    return (cache / GROUP / METADATA).exists()


def read_annotations(cache: Path) -> Annotations:
    if not has_annotations(cache):
        return Annotations()
    with reading(cache / GROUP / METADATA, "list of roles and phases (prepare makes it again)"):
        stored = read_group(cache / GROUP)
        return Annotations(
            *({ScanId.parse(scan): own for scan, own in stored[key].items()} for key in ("roles", "phases"))
        )
