"""What to prepare: the user's options, filled in with what the cache remembers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..cache.index import Index, has_index, read_index
from ..core.choices import Choices, Request
from ..core.config import PrepareSettings, leaves
from ..core.errors import InputError, Problems
from ..core.manifest import manifest_path
from ..sources.dataset import Dataset, check_views, open_dataset, with_labels
from ..sources.missing import with_stand_ins

DEFAULT_DATA = Path("datasets/4D-OR")


class Opened(NamedTuple):
    dataset: Dataset
    settings: PrepareSettings
    choices: Choices


@dataclass(frozen=True)
class Job:
    data: Path
    labels: Path | None
    manifest: Path | None
    request: Request
    earlier: Index | None
    """What the cache holds so far."""
    allow_missing: bool = False
    """It is not remembered: files that go later must not turn good blocks into stand-ins unasked."""

    @classmethod
    def resolve(
        cls,
        cache: Path | None,
        data: Path | None = None,
        labels: Path | None = None,
        manifest: Path | None = None,
        config: str | Path | None = None,
        overrides: Sequence[str] = (),
        allow_missing: bool = False,
    ) -> "Job":
        data, labels = (path and path.expanduser() for path in (data, labels))  # make passes them on in quotes.
        manifest = manifest and manifest_path(manifest)
        index = read_index(cache) if cache and has_index(cache) else None
        if index and (data is None or data.resolve() == index.data.resolve()):
            data = index.data
            labels = labels or index.labels
            manifest = manifest or index.manifest_file
        return cls(
            data=(data or DEFAULT_DATA).absolute(),
            labels=labels and labels.absolute(),
            manifest=manifest and manifest.absolute(),
            request=Request.read(config, overrides),
            earlier=index,
            allow_missing=allow_missing,
        )

    def _settings(self, room: dict[str, Any]) -> tuple[PrepareSettings, Choices]:
        earlier = self.earlier
        remembered = (earlier.choices if earlier else Choices()).model_copy(update={"room": room})
        goes_on = earlier and self.request.preset is None and earlier.choices.room.keys() <= room.keys()
        config = self.request.config(remembered, earlier.prepare if earlier and goes_on else None)
        used = dict(leaves(config.prepare.model_dump(), "prepare.")) | {"model.views": config.prepare.views}
        room = {key: used.get(key, value) for key, value in room.items()}
        return config.prepare, self.request.choices(remembered).model_copy(update={"room": room})

    def open(self, problems: Problems, labels_required: bool = True) -> Opened:
        """Reads the lists, calibration and labels, and as few photos and clouds as it can."""
        asked, _ = self._settings({})  # A misspelt setting is named at once.
        dataset = open_dataset(self.data, problems, self.manifest, past_scans=asked.past_scans)
        dataset = with_labels(dataset, self.labels, problems, labels_required)
        if not dataset.manifest.predicates or not dataset.manifest.classes:
            raise InputError(f"{dataset.manifest_file} needs [entities] and [predicates].")
        settings, choices = self._settings(dataset.room_settings())
        if self.allow_missing:
            dataset = with_stand_ins(dataset, settings.views, problems)
        check_views(dataset, settings.views, problems)
        return Opened(dataset, settings, choices)
