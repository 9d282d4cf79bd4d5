"""A lab's own room: a folder for each take, with videos or frames, and a spreadsheet of intervals."""

from .annotations import LABEL_ADVICE, attach_labels
from .calibration import CALIBRATION_FILE
from .folders import IS_LAST_RESORT, LOOKS_LIKE, recognise
from .takes import read, room_settings

__all__ = [
    "CALIBRATION_FILE",
    "IS_LAST_RESORT",
    "LABEL_ADVICE",
    "LOOKS_LIKE",
    "attach_labels",
    "read",
    "recognise",
    "room_settings",
]
