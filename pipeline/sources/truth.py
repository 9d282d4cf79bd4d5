"""Label files without their recordings, to score predictions against."""

from pathlib import Path

from ..core.errors import InputError
from ..core.manifest import Manifest, load_manifest
from .dataset import all_layouts
from .label_files import Labels, label_files
from .layouts.four_d_or import labels as four_d_or


def open_labels(path: Path, manifest: Manifest | None) -> tuple[Labels, Manifest]:
    """In 4D-OR's form, unless another layout knows them for its own. By default, with that dataset's manifest."""
    readers = [layout for layout in all_layouts() if hasattr(layout, "recognise_labels")]
    layout = next((own for own in readers if any(map(own.recognise_labels, label_files(path)))), None)
    usual = load_manifest(layout.MANIFEST if layout else None)
    manifest = manifest or usual
    if path.exists() and manifest.rules.related_only != usual.rules.related_only:
        raise InputError(
            f"{path} is read as labels of {usual.name}, which is scored by other rules than {manifest.name}. "
            "Name the right labels, or the right --manifest."
        )
    return (layout or four_d_or).require_labels(path, manifest), manifest
