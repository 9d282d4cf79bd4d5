"""What to prepare: the user's options, filled in with what the cache remembers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..cache.index import has_index, read_index
from ..config import Config, load_config
from ..errors import Problems
from ..sources.dataset import Dataset, check_views, open_dataset
from ..sources.joining import with_labels

DEFAULT_DATA = Path("datasets/4D-OR")


@dataclass(frozen=True)
class Job:
    data: Path
    labels: Path | None
    manifest: Path | None
    config: Config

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
        index = read_index(cache) if cache and has_index(cache) else None
        if index and (data is None or data.resolve() == index.data.resolve()):
            data, labels, manifest = index.data, labels or index.labels, manifest or index.manifest_file
        settings = load_config(config, overrides, index.config if index else None)
        return cls(
            (data or DEFAULT_DATA).absolute(), labels and labels.absolute(), manifest and manifest.absolute(), settings
        )

    def open(self, problems: Problems, labels_required: bool = True) -> Dataset:
        """Reads the lists, calibration and labels, and opens no photo or cloud."""
        dataset = open_dataset(self.data, problems, self.manifest)
        check_views(dataset, self.config.prepare.views, problems)
        return with_labels(dataset, self.data, self.labels, problems, labels_required)
