"""The exact solution of a small quadratic assignment: each person gets a partner, and pairs of choices gain too."""

import math
from itertools import permutations

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, linear_sum_assignment, milp

from ..core.arrays import Array
from ..core.errors import InputError

MAX_TRIALS = 2000
TIME_LIMIT_S = 20


def _cover(related: Array) -> list[int]:
    """A few people who between them take part in every related pair."""
    related = related.copy()
    cover = []
    while related.any():
        cover.append(int(related.sum(axis=1).argmax()))
        related[cover[-1]] = related[:, cover[-1]] = False
    return cover


def _by_trial(alone: Array, together: Array, core: list[int]) -> list[int]:
    """Once the `core` is placed, no two others are related, and the rest is a linear assignment."""
    count, size = alone.shape
    rest = [person for person in range(count) if person not in core]
    best = -1
    chosen = {}
    for placed in permutations(range(size), len(core)):
        gains = alone.copy()
        total = 0
        for person, partner in zip(core, placed):
            total += gains[person, partner]
            gains += together[:, person, :, partner]
        free = [partner for partner in range(size) if partner not in placed]
        gains = gains[rest][:, free]
        rows, columns = linear_sum_assignment(gains, maximize=True)
        total += gains[rows, columns].sum()
        if total > best:
            best = total
            chosen = dict(zip(core, placed)) | {rest[i]: free[j] for i, j in zip(rows, columns)}
    return [chosen[person] for person in range(count)]


def _by_programme(alone: Array, together: Array) -> list[int]:
    """An integer programme, with a variable for each choice and one for each pair of choices that gains."""
    count, size = alone.shape
    a, b, i, j = np.nonzero(together * np.triu(np.ones((count, count), int), 1)[:, :, None, None])
    choices = np.arange(alone.size)
    variables = alone.size + len(a)

    def sums(rows: Array, columns: Array, height: int) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(height, variables))

    constraints = [
        LinearConstraint(sums(choices // size, choices, count), 1, 1),
        LinearConstraint(sums(choices % size, choices, size), 0, 1),
    ]
    for choice in a * size + i, b * size + j:  # Two people's pairs that need one choice share it between them.
        needs, rows = np.unique((a * count + b) * alone.size + choice, return_inverse=True)
        pairs = sums(rows, alone.size + np.arange(len(a)), len(needs))
        constraints.append(LinearConstraint(pairs - sums(np.arange(len(needs)), needs % alone.size, len(needs)), ub=0))
    result = milp(
        -np.concatenate([alone.ravel(), together[a, b, i, j]]),
        constraints=constraints,
        integrality=np.arange(variables) < alone.size,
        options={"mip_rel_gap": 0, "time_limit": TIME_LIMIT_S},
    )
    if not result.success:
        raise InputError(
            f"The best renumbering of {size} people against {count} was not found in {TIME_LIMIT_S} s, "
            "since too many are related to each other. Use --match names."
        )
    partners: list[int] = result.x[: alone.size].reshape(alone.shape).argmax(axis=1).tolist()
    return partners


def best_assignment(alone: Array, together: Array) -> list[int]:
    """Each person's partner. Person a gains `alone[a, i]` with partner i, and `together[a, b, i, j]` if b has j."""
    core = _cover(together.max(axis=(2, 3)) > 0)
    is_small = math.perm(alone.shape[1], len(core)) <= MAX_TRIALS
    return _by_trial(alone, together, core) if is_small else _by_programme(alone, together)
