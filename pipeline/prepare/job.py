"""What to prepare: the user's options, filled in with what the cache remembers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..cache.index import has_index, read_index
from ..core.choices import Choices, Request
from ..core.config import PrepareSettings
from ..core.errors import Problems
from ..core.manifest import manifest_path
from ..sources.dataset import Dataset, check_views, open_dataset, with_labels

DEFAULT_DATA = Path("datasets/4D-OR")


@dataclass(frozen=True)
class Job:
    data: Path
    labels: Path | None
    manifest: Path | None
    settings: PrepareSettings
    choices: Choices
    """All else that the user has asked for."""

    @classmethod
    def resolve(
        cls,
        cache: Path | None,
        data: Path | None = None,
        labels: Path | None = None,
        manifest: Path | None = None,
        config: str | Path | None = None,
        overrides: Sequence[str] = (),
    ) -> "Job":
        data, labels = (path and path.expanduser() for path in (data, labels))  # make passes them on in quotes.
        manifest = manifest and manifest_path(manifest)
        index = read_index(cache) if cache and has_index(cache) else None
        if index and (data is None or data.resolve() == index.data.resolve()):
            data = index.data
            labels = labels or index.labels
            manifest = manifest or index.manifest_file
        request = Request.read(config, overrides)
        remembered = index.choices if index else None
        settings = request.config(remembered, index.prepare if index and config is None else None).prepare
        choices = request.choices(remembered)
        later = {key: value for key, value in choices.settings.items() if not key.startswith("prepare.")}
        return cls(
            data=(data or DEFAULT_DATA).absolute(),
            labels=labels and labels.absolute(),
            manifest=manifest and manifest.absolute(),
            settings=settings,
            choices=choices.model_copy(update={"settings": later}),
        )

    def open(self, problems: Problems, labels_required: bool = True) -> Dataset:
        """Reads the lists, calibration and labels, and opens no photo or cloud."""
        dataset = open_dataset(self.data, problems, self.manifest)
        check_views(dataset, self.settings.views, problems)
        return with_labels(dataset, self.labels, problems, labels_required)
