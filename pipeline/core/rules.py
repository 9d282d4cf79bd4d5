"""The manifest's `[rules]` table: how a benchmark's labels and scoring differ from 4D-OR's."""

from pydantic import Field, NonNegativeFloat, PositiveInt

from ...model.settings import Settings
from .takes import ScanId, Take, take_named


class Rules(Settings):
    related_only: bool = False
    """The labels list no entities. A scan's are those in a true relation, and `macro_official` is the score."""
    holds_s: NonNegativeFloat = 0.0
    """If labelled scans are unevenly spaced: how far apart two may be within one event."""
    row_steps: dict[Take, PositiveInt] = Field(default_factory=dict)
    """Of these takes, only every so many rows count."""
    take_suffix: str = ""
    """What follows a take's name in label and prediction files."""
    other_suffixes: dict[str, str] = Field(default_factory=dict)
    """Those of takes that the same files hold from other datasets, with a name for each. They are scored apart."""

    @property
    def is_sparse(self) -> bool:
        return self.holds_s > 0

    def scan_named(self, text: str) -> ScanId:
        """With or without the take's suffix."""
        scan = ScanId.parse(text)
        name, length = str(scan.take), len(self.take_suffix)
        if 0 < length < len(name) and name.lower().endswith(self.take_suffix.lower()):
            return scan._replace(take=take_named(name[:-length]))
        return scan

    def other_suffix(self, take: Take) -> str:
        """Empty for the dataset's own takes."""
        return next((suffix for suffix in self.other_suffixes if str(take).lower().endswith(suffix.lower())), "")
