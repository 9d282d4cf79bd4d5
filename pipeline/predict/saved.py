"""A trained model on disk, in a run folder or exported, and its predictions for a split of a cache."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..cache.index import FRAMES, POINTS, PROJECTIONS, of_view
from ..cache.reader import Cache
from ..config import differences, machine_for_prediction
from ..errors import InputError, warn
from ..files import digest, read_json, reading, write_json
from ..graphs import Graphs
from ..manifest import Split
from ..progress import progress_bar
from ..train.run import DECODING, read_run, weights_of
from .decoding import Decoding, decode
from .dense import Dense, Origin, read_dense
from .fitting import fit_decoding
from .outputs import DENSE, write_predictions

if TYPE_CHECKING:
    from ...model.network import Parts
    from .inference import Inference


class SavedModel:
    """Loads torch and the weights only if something has to be predicted."""

    def __init__(
        self, folder: Path, cache: Path | None = None, parts: "Parts | None" = None, overrides: Sequence[str] = ()
    ) -> None:
        """`overrides` may change the `machine` settings."""
        self.folder, self.parts, self.record = folder, parts, read_run(folder)
        self.config, self.manifest, self.weights = self.record.config, self.record.manifest, weights_of(folder)
        self.machine = machine_for_prediction(self.config, overrides)
        self.cache_path = cache or self.record.cache
        with self.weights.open("rb") as file:
            self.checksum = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        self._dense: dict[Split, Dense] = {}

    @cached_property
    def inference(self) -> "Inference":
        from ..compute.hardware import Hardware
        from ..train.checkpoints import build_model, load_weights
        from .inference import Inference

        hardware = Hardware.find(self.machine.precision)
        model = build_model(self.record, self.parts)
        load_weights(model, self.weights)
        inference = Inference(model.to(hardware.device).eval(), hardware)
        inference.fix_weights()
        return inference

    @cached_property
    def cache(self) -> Cache:
        if self.cache_path is None or not self.cache_path.exists():
            gone = f"its cache {self.cache_path} is not there" if self.cache_path else "it is an exported model"
            raise InputError(f"{self.folder} has no cache to read: {gone}. Name one with --cache.")
        cache, own = Cache(self.cache_path), self.config.prepare
        prepared = cache.index.config.prepare
        changed = differences(own.frames, prepared.frames, "frames.") + differences(
            own.points, prepared.points, "points."
        )
        if changed or cache.manifest.vocabulary != self.manifest.vocabulary:
            cause = "; ".join(changed) or "another vocabulary"
            raise InputError(f"The cache {cache.path} was not prepared as {self.folder} was trained ({cause}).")
        return cache

    def origin(self, source: str, simulated: bool) -> Origin:
        chosen_precision = [] if self.machine.precision == "auto" else [self.machine.precision]
        return Origin(
            source=digest(self.checksum, source, *chosen_precision),
            view=self.config.model.views[0],
            text_model=self.record.text_model,
            simulated=simulated or self.manifest.simulated,
            trained_on=list(self.manifest.splits.get("train", ())),
            tuned_on=list(self.manifest.splits.get("val", ())),
        )

    def cache_origin(self) -> Origin:
        stages = [
            POINTS,
            *(of_view(stage, view) for stage in (FRAMES, PROJECTIONS) for view in self.config.model.views),
        ]
        self.cache.require(stages)
        return self.origin(self.cache.fingerprint(stages), self.cache.manifest.simulated)

    def truth(self, split: Split) -> Graphs:
        return self.cache.graphs(split, self.config.model.views[0])

    def default_split(self) -> Split:
        order: tuple[Split, ...] = ("test", "val", "train")
        return next((split for split in order if next(self.cache.targets(split), None)), "test")

    def predictions_folder(self, split: Split) -> Path:
        return self.folder / "predictions" / split

    def dense(self, split: Split) -> Dense:
        """From an earlier call's file if that is of the same weights and input."""
        if not self.cache.takes(split):
            raise InputError(f"The cache {self.cache.path} has no take of the {split} split.")
        if split not in self._dense and (stored := self.predictions_folder(split) / DENSE).exists():
            dense, origin = read_dense(stored)
            if origin == self.cache_origin():
                self._dense[split] = dense
        if split not in self._dense:
            from .splits import predict_split

            scenes = predict_split(self.inference, self.cache, split, self.machine)
            total = sum(self.cache.takes(split).values())
            self._dense[split] = dict(progress_bar(f"predict {split}", "scan", scenes, total=total))
        return self._dense[split]

    @cached_property
    def decoding(self) -> Decoding:
        """The one fitted to these weights; it is fitted now, and stored, if there is none yet."""
        if (path := self.folder / DECODING).exists():
            with reading(path, "decoding file"):
                stored = Decoding.model_validate(read_json(path, "decoding file"))
                stored.check_names(self.manifest)
            if stored.source == self.checksum or self.record.cache is None:
                return stored
        same_splits = (
            self.cache_path and self.cache_path.exists() and self.cache.manifest.splits == self.manifest.splits
        )
        if not same_splits or not (validation := self.truth("val")):
            warn("There are no validation labels at hand to fit the decoding to, so every threshold is 0.5.")
            return Decoding()
        decoding = fit_decoding(self.dense("val"), validation, self.truth("train"), self.manifest)
        decoding.source = self.checksum
        write_json(path, decoding.model_dump(), indent=None)
        return decoding

    def graphs(self, split: Split) -> Graphs:
        return decode(self.dense(split), self.decoding, self.manifest)

    def predict(self, split: Split, out: Path | None = None) -> Graphs:
        """Writes the split's predictions."""
        folder = out or self.predictions_folder(split)
        return write_predictions(folder, self.dense(split), self.decoding, self.cache.manifest, self.cache_origin())
