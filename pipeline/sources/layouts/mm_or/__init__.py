"""The MM-OR download, with its raw and its published labels."""

from .assumptions import assumptions
from .download import CALIBRATION_FILE, IS_SPARSE, MANIFEST, read, room_settings
from .joining import LABEL_ADVICE, attach_labels
from .labels import recognise_labels, require_labels
from .lists import LOOKS_LIKE, recognise

__all__ = [
    "CALIBRATION_FILE",
    "IS_SPARSE",
    "LABEL_ADVICE",
    "LOOKS_LIKE",
    "MANIFEST",
    "assumptions",
    "attach_labels",
    "read",
    "recognise",
    "recognise_labels",
    "require_labels",
    "room_settings",
]
