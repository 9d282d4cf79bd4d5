"""The 4D-OR download, with its labels, poses and calibration."""

from .download import CALIBRATION_FILE, LOOKS_LIKE, read, recognise
from .joining import LABEL_ADVICE, attach_labels

__all__ = ["CALIBRATION_FILE", "LABEL_ADVICE", "LOOKS_LIKE", "attach_labels", "read", "recognise"]
