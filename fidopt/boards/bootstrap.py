"""The bootstrap: seeded draws of the patients, with replacement."""

import functools
import hashlib
import json
from collections.abc import Callable

import numpy as np

DRAWS = 1000
_TAIL = DRAWS // 40
_ROUNDING = 1e-3
"""An evaluator may round its aggregates, or compute them in single precision."""


@functools.lru_cache(maxsize=4)
def draw_patients(patients: tuple[str, ...]) -> np.ndarray:
    """How often each draw holds each patient: (draws, patients).

    The patients' names are the seed, so boards on the same patients share their draws and other boards do not.
    """
    seed = int.from_bytes(hashlib.sha256(json.dumps(patients).encode()).digest())
    count = len(patients)
    # NumPy promises that the raw stream never changes, which it does not for `Generator.integers`.
    chosen = np.random.PCG64(seed).random_raw((DRAWS, count)) % count
    counts = np.array([np.bincount(draw, minlength=count) for draw in chosen.astype(np.intp)], dtype=float)
    counts.setflags(write=False)
    return counts


def drawn_means(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(entries, patients) to (draws, entries)."""
    # A matrix product may round two equal rows differently, and so break their tie.
    return np.einsum("dp,ep->de", counts, np.ascontiguousarray(values)) / values.shape[1]


def drawn_medians(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.array([np.median(np.repeat(values, draw, axis=1), axis=1) for draw in counts.astype(np.intp)])


def agrees(overall: np.ndarray, by_patient: np.ndarray, statistic: Callable[..., np.ndarray]) -> np.ndarray:
    """Whether each entry's aggregate is that statistic of its patients."""
    return np.abs(statistic(by_patient, axis=-1) - overall) <= _ROUNDING * np.abs(by_patient).max(axis=-1)


def central_interval(drawn: np.ndarray) -> np.ndarray:
    """The 2.5th and 97.5th percentiles, each taken outwards to a drawn value: (draws, entries) to (entries, 2)."""
    return np.sort(np.ascontiguousarray(drawn.T), axis=1)[:, [_TAIL - 1, DRAWS - _TAIL]]
