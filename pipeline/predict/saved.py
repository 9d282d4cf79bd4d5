"""A trained model on disk, in a run folder or exported, and its predictions for a split of a cache."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..cache.reader import Cache
from ..config import differences, machine_for_prediction
from ..errors import InputError, warn
from ..files import write_json
from ..graphs import Graphs
from ..manifest import Manifest, Split
from ..progress import progress_bar
from ..provenance import Inputs, changed_inputs, versioned
from ..timing import is_same_rate
from ..train.lineage import learnt_from
from ..train.run import DECODING, read_run, steps_taken, weights_of
from ..train.weights import Weights
from ..writing import can_write
from .decoding import Decoding, decode, read_decoding
from .dense import Origin, Predicted, read_dense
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
        self.config, self.manifest = self.record.config, self.record.manifest
        self.steps_taken = steps_taken(folder, self.record)  # First: a run must not pass for finished on older weights.
        self.weights = Weights(weights_of(folder))
        self.machine = machine_for_prediction(self.config, overrides)
        self.cache_path = cache or self.record.cache
        self._predicted: dict[str, Predicted] = {}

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

    def require_rate(self, manifest: Manifest, place: Path) -> None:
        if not is_same_rate(manifest.interval_s, self.manifest.interval_s):
            raise InputError(
                f"The scans in {place} are {manifest.interval_s:g} s apart, but {self.folder} was trained on scans "
                f"{self.manifest.interval_s:g} s apart, and would misread every movement."
            )

    def _open(self, path: Path) -> Cache:
        cache, own = Cache(path), self.config.prepare
        prepared = cache.index.config.prepare
        changed = differences(own.frames, prepared.frames, "frames.")
        changed += differences(own.points, prepared.points, "points.")
        if changed or cache.manifest.vocabulary != self.manifest.vocabulary:
            cause = "; ".join(changed) or "another vocabulary"
            raise InputError(f"The cache {cache.path} was not prepared as {self.folder} was trained ({cause}).")
        self.require_rate(cache.manifest, path)
        return cache

    @cached_property
    def cache(self) -> Cache:
        if self.cache_path is None or not self.cache_path.exists():
            gone = f"its cache {self.cache_path} is not there" if self.cache_path else "it is an exported model"
            raise InputError(f"{self.folder} has no cache to read: {gone}. Name one with --cache.")
        return self._open(self.cache_path)

    def origin(self, scans: str, marks: Mapping[int, set[str]], simulated: bool) -> Origin:
        """Of predictions for the takes with these `marks`. `scans` is a hash of them."""
        history, total = self.record.history, self.record.total_steps
        return Origin(
            inputs={
                "weights": self.weights.checksum,
                "scans": scans,
                "precision": self.machine.precision,
                "code": versioned("predictions", ""),
            },
            view=self.config.model.views[0],
            text_model=self.record.text_model,
            simulated=simulated or self.manifest.simulated,
            trained_on=history.among(marks, "trained"),
            tuned_on=history.among(marks, "validated"),
            history_is_whole=history.is_whole,
            stopped_at=(self.steps_taken, total) if self.steps_taken is not None and self.steps_taken < total else None,
        )

    def truth(self, split: Split) -> Graphs:
        return self.cache.graphs(split, self.config.model.views[0])

    def default_split(self) -> Split:
        order: tuple[Split, ...] = ("test", "val", "train")
        return next((split for split in order if next(self.cache.targets(split), None)), "test")

    def predictions_folder(self, split: Split) -> Path:
        return self.folder / "predictions" / split

    def _stored(self, split: Split, inputs: Inputs) -> Predicted | None:
        with suppress(InputError, OSError):  # What cannot be read is predicted again.
            stored = read_dense(self.predictions_folder(split) / DENSE)
            return None if changed_inputs(stored.origin.inputs, inputs) else stored
        return None

    def _compute(self, split: Split, cache: Cache, origin: Origin) -> Predicted:
        from .splits import predict_split

        scenes = predict_split(self.inference, cache, split, self.machine)
        dense = dict(progress_bar(f"predict {split}", "scan", scenes, total=sum(cache.takes(split).values())))
        return Predicted(dense, origin.model_copy(update={"precision": self.inference.hardware.precision}))

    def predicted(self, split: Split, cache: Cache | None = None) -> Predicted:
        """The scores are those of an earlier call's file if that is of the same inputs."""
        cache, views = cache or self.cache, self.config.model.views
        if not cache.takes(split):
            raise InputError(f"The cache {cache.path} has no take of the {split} split.")
        scans = cache.scans_hash(split, views)
        origin = self.origin(scans, cache.marks(split, views), cache.manifest.simulated)
        if scans not in self._predicted:
            self._predicted[scans] = self._stored(split, origin.inputs) or self._compute(split, cache, origin)
        dense, earlier = self._predicted[scans]
        return Predicted(dense, origin.model_copy(update={"precision": earlier.precision}))

    def _cache_to_fit_on(self, path: Path | None, same: Sequence[str]) -> Cache | None:
        """The cache there, if it has validation labels, and the `same` inputs that the run had."""
        with suppress(InputError, OSError):
            if path and next((cache := self._open(path)).targets("val"), None):
                if not self.record.inputs:
                    return cache if cache.manifest.splits == self.manifest.splits else None
                changed = changed_inputs(self.record.inputs, learnt_from(cache, self.config, None))
                return None if set(changed) & set(same) else cache
        return None

    def _keep_unsealed(self) -> None:
        """Version 1 did not seal its fits, so one of them may hold an edit that does not show."""
        path = self.folder / DECODING
        if path.exists() and not (stored := read_decoding(path, self.manifest)).seal:
            kept = path.replace(path.with_stem(f"{path.stem}-{stored.hash()}"))
            warn(f"{path} is fitted again. If you had edited it, copy your values back from {kept}.")

    def _fit(self, cache: Cache, inputs: Inputs) -> Decoding:
        validation, training = (cache.graphs(split, self.config.model.views[0]) for split in ("val", "train"))
        fitted = fit_decoding(self.predicted("val", cache).dense, validation, training, self.manifest, cache.timeline)
        decoding = fitted.sealed(self.weights.checksum, inputs)
        if can_write(self.folder):
            self._keep_unsealed()
            write_json(self.folder / DECODING, decoding.model_dump(), indent=None)
        return decoding

    @cached_property
    def decoding(self) -> Decoding:
        """The user's own, if there is one. Else the fit to these weights and the run's own validation labels."""
        path = self.folder / DECODING
        stored = read_decoding(path, self.manifest) if path.exists() else None
        if stored and (stored.is_by_hand or self.record.cache is None):
            return stored
        if stored and stored.source != self.weights.checksum:
            stored = None
        cache = self._cache_to_fit_on(self.record.cache, ["validation scans"])
        if not cache and not stored:
            cache = self._cache_to_fit_on(self.cache_path, ["validation scans", "validation labels", "training labels"])
        if not cache:
            if not stored:
                warn("The run's validation labels are not at hand to fit the decoding to, so every threshold is 0.5.")
            return stored or Decoding().sealed()
        inputs = learnt_from(cache, self.config, None) | {"code": versioned("decoding", "")}
        # A fit from before inputs were recorded stands for as long as the cache from that time does.
        if stored and (not changed_inputs(stored.inputs, inputs) if stored.inputs else cache.outdated()):
            return stored
        return self._fit(cache, inputs)

    def graphs(self, split: Split) -> Graphs:
        return decode(self.predicted(split).dense, self.decoding, self.manifest, self.cache.timeline)

    def predict(self, split: Split, out: Path) -> Graphs:
        """Writes the split's predictions."""
        return write_predictions(out, self.predicted(split), self.decoding, self.cache.manifest, self.cache.timeline)

    def predict_and_keep(self, split: Split) -> Graphs:
        """They are kept in the run for next time, if it can take them and they are not of another cache."""
        graphs, folder, own = self.graphs(split), self.predictions_folder(split), self.record.cache
        if can_write(folder) and (own is None or not own.exists() or own.samefile(self.cache.path)):
            try:
                self.predict(split, folder)
            except (InputError, PermissionError) as error:
                warn(f"These predictions are not stored: {error}")
        return graphs
