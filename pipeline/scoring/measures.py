"""Precision, recall and F1 from counts, for each label and on average."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(top / np.maximum(bottom, 1))


def _mean(values: Array) -> Array:
    """Along the last axis, leaving out NaN."""
    return _ratio(np.nansum(values, axis=-1), np.count_nonzero(~np.isnan(values), axis=-1))


class ByLabel(NamedTuple):
    """A measure's value in each row of a table."""

    predicates: Array
    """[..., Z]"""
    none: Array
    macro: Array
    """Over the predicates: `macro_14` for 4D-OR."""
    macro_with_none: Array
    macro_official: Array
    """Over the labels that have true examples, `none` included."""

    @classmethod
    def of(cls, values: Array, occurs: Array, summarise: Callable[[Array], Array] = _mean) -> "ByLabel":
        """From [..., Z + 1], where `none` follows the predicates. `occurs` [Z + 1] says which have true examples."""
        predicates, none = values[..., :-1], values[..., -1]
        return cls(predicates, none, summarise(predicates), summarise(values), summarise(values[..., occurs]))

    def column(self) -> Array:
        """[..., Z + 4]"""
        rest = [self.none, self.macro, self.macro_with_none, self.macro_official]
        return np.concatenate([self.predicates, np.stack(rest, axis=-1)], axis=-1)


class Tally(NamedTuple):
    """Pairs [..., Z + 1], by label."""

    right: Array
    predicted: Array
    true: Array

    @classmethod
    def of(cls, confusion: Array) -> "Tally":
        """From [..., true, predicted]. Rows past the labels add to the predicted counts only."""
        square = confusion[..., : confusion.shape[-1], :]
        return cls(square.diagonal(axis1=-2, axis2=-1), confusion.sum(axis=-2), square.sum(axis=-1))

    @property
    def occurs(self) -> Array:
        """[Z + 1]: whether a label is true of any pair."""
        return np.asarray(self.true.reshape(-1, self.true.shape[-1]).any(axis=0))

    def precision(self) -> ByLabel:
        return ByLabel.of(_ratio(self.right, self.predicted), self.occurs)

    def recall(self) -> ByLabel:
        return ByLabel.of(_ratio(self.right, self.true), self.occurs)

    def f1(self, left_out: Array | bool = False) -> ByLabel:
        return ByLabel.of(np.where(left_out, np.nan, _ratio(2 * self.right, self.predicted + self.true)), self.occurs)

    def support(self) -> ByLabel:
        return ByLabel.of(self.true, self.occurs, lambda counts: np.asarray(counts.sum(axis=-1)))
