"""The bootstrap: seeded samples of the patients, with replacement, and the intervals that are read from them."""

import functools
import hashlib
import json
import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

SAMPLES = 1000
_TAIL = 0.025
_FEWEST_FOR_WIDENING = 10
"""Widened for fewer patients, an interval's ends would be the best and the worst patient's own values."""
_ROUNDING = 1e-3
"""An evaluator may round its aggregates, or compute them in single precision."""


@functools.lru_cache(maxsize=4)
def sample_patients(patients: tuple[str, ...]) -> np.ndarray:
    """How often each sample holds each patient: (samples, patients).

    The patients' names are the seed, so boards on the same patients share their samples and other boards do not.
    """
    seed = int.from_bytes(hashlib.sha256(json.dumps(patients).encode()).digest())
    count = len(patients)
    # NumPy promises that the raw stream never changes, which it does not for `Generator.integers`.
    chosen = np.random.PCG64(seed).random_raw((SAMPLES, count)) % count
    cells = chosen.astype(np.intp) + count * np.arange(SAMPLES)[:, np.newaxis]
    counts = np.bincount(cells.ravel(), minlength=SAMPLES * count).reshape(SAMPLES, count).astype(float)
    counts.setflags(write=False)
    return counts


def sampled_means(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(entries, patients) to (samples, entries). A patient whose value is NaN does not count."""
    # A matrix product may round two equal rows differently, and so break their tie.
    defined = ~np.isnan(values)
    sums = np.einsum("sp,ep->se", counts, np.ascontiguousarray(np.where(defined, values, 0.0)))
    with np.errstate(invalid="ignore"):
        return sums / (values.shape[1] if defined.all() else counts @ defined.T)


def sampled_medians(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.array([np.median(np.repeat(values, sample, axis=1), axis=1) for sample in counts.astype(np.intp)])


def agrees(overall: np.ndarray | float, by_patient: np.ndarray, statistic: Callable[..., np.ndarray]) -> np.ndarray:
    """Whether each entry's aggregate is that statistic of its patients."""
    return np.abs(statistic(by_patient, axis=-1) - overall) <= _ROUNDING * np.nanmax(np.abs(by_patient), axis=-1)


def central_interval(sampled: np.ndarray, tail: float = _TAIL) -> np.ndarray:
    """The lower and the upper percentile, each a sampled value: (samples, entries) to (entries, 2)."""
    place = max(int(tail * (len(sampled) + 1)), 1)
    return np.sort(np.ascontiguousarray(sampled.T), axis=1)[:, [place - 1, -place]]


def confidence_interval(sampled: np.ndarray, patients: float) -> list[float]:
    """The expanded percentile interval: as wide as Student's t interval would be for normal scores.

    The plain percentiles are too narrow for few patients, since they know neither t's tails nor its n - 1.
    """
    count = max(patients, _FEWEST_FOR_WIDENING)
    reach = math.sqrt(count / (count - 1)) * _t_from_z(-NormalDist().inv_cdf(_TAIL), count - 1)
    return central_interval(sampled[~np.isnan(sampled), np.newaxis], NormalDist().cdf(-reach))[0].tolist()


def z_from_t(t: float, freedom: float) -> float:
    """The normal score with the same tail as this Student's t, by Wallace's approximation."""
    return math.copysign((8 * freedom + 1) / (8 * freedom + 3) * math.sqrt(freedom * math.log1p(t * t / freedom)), t)


def _t_from_z(z: float, freedom: float) -> float:
    return math.sqrt(freedom * math.expm1((z * (8 * freedom + 3) / (8 * freedom + 1)) ** 2 / freedom))


def effective_patients(by_class: list[int]) -> float:
    """One more than Welch's degrees of freedom for a comparison of the classes. The rarest class matters most."""
    return 1 + sum(1 / size for size in by_class) ** 2 / sum(1 / (size * size * max(size - 1, 1)) for size in by_class)
