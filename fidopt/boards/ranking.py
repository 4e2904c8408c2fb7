"""The ranking schemes, on arrays. Every value here is a loss: lower is better."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from fidopt.boards.bootstrap import agrees, sampled_means, sampled_medians
from fidopt.boards.measuring import Losses
from fidopt.boards.paired_tests import count_wins
from fidopt.contracts.scoring import PER_CASE_SCHEMES, Scheme

MOST_TESTED_THEN_RANKED = 50
_MANY, _ROWS_AT_ONCE, _MOST_THREADS = 500_000, 50, 4


def by_rows(work: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """The same as `work(rows)`, a few rows at a time: those fit the processor's cache, and share the cores."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return np.concatenate(list(pool.map(work, np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)))))


def places(losses: np.ndarray) -> np.ndarray:
    """Ranks along the last axis. Ties share the best place and leave a gap: 1, 2, 2, 4."""
    order = np.argsort(losses, axis=-1)
    ordered = np.take_along_axis(losses, order, axis=-1)
    first_of_tie = np.ones(losses.shape, dtype=bool)
    first_of_tie[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    positions = np.arange(1, losses.shape[-1] + 1, dtype=np.int32)
    ranks = np.empty(losses.shape, dtype=np.int32)
    np.put_along_axis(ranks, order, np.maximum.accumulate(first_of_tie * positions, axis=-1), axis=-1)
    return ranks


def _sampled_aggregates(column: Losses, counts: np.ndarray) -> np.ndarray | None:
    """An entry without patients keeps its aggregate in every sample. None when the aggregate cannot be recomputed."""
    complete = column.complete

    def with_others(resampled: np.ndarray) -> np.ndarray:
        if complete.all():
            return resampled
        sampled = np.tile(column.overall, (len(resampled), 1))
        sampled[:, complete] = resampled
        return sampled

    if column.sampled is not None:
        return with_others(column.sampled[complete].T)
    for statistic, in_samples in ((np.nanmean, sampled_means), (np.median, sampled_medians)):
        if complete.any() and agrees(column.overall[complete], column.by_patient[complete], statistic).all():
            of_samples = partial(in_samples, column.by_patient[complete])
            sampled = with_others(
                by_rows(of_samples, counts) if len(complete) * len(counts) > _MANY else of_samples(counts)
            )
            np.copyto(sampled, column.overall, where=np.isnan(sampled))
            return sampled
    return None


def _column_losses(column: Losses, scheme: Scheme, counts: np.ndarray | None) -> np.ndarray | None:
    if scheme not in PER_CASE_SCHEMES:
        return column.overall[np.newaxis] if counts is None else _sampled_aggregates(column, counts)
    counts = np.ones((1, column.by_patient.shape[1])) if counts is None else counts
    if scheme == "test-then-rank":
        return -count_wins(column.by_patient, counts)
    # A structure has no value where it is rightly left out, which no entry can beat.
    return sampled_means(places(np.nan_to_num(column.by_patient.T, nan=-np.inf)).T, counts)


def _normalised(losses: np.ndarray) -> np.ndarray:
    """From 0 for the best entry to 1 for the worst, or a half if all are equal."""
    # Halving keeps the difference of two huge values finite.
    behind = losses / 2 - losses.min(axis=-1, keepdims=True) / 2
    spread = behind.max(axis=-1, keepdims=True)
    return np.divide(behind, spread, out=np.full(behind.shape, 0.5), where=spread > 0)


def _join(found: Sequence[np.ndarray], columns: Sequence[Losses], scheme: Scheme) -> np.ndarray:
    if scheme == "absolute":
        return places(found[0]).astype(float)
    if scheme == "median":
        return np.median([places(losses) for losses in found], axis=0)
    scores = [_normalised(losses) if scheme == "normalised" else places(losses) for losses in found]
    # Rounding keeps a tie that weights such as 0.1 and 0.2 would break.
    return np.average(scores, axis=0, weights=[column.weight for column in columns]).round(12)


def rank_scores(columns: Sequence[Losses], scheme: Scheme) -> np.ndarray:
    """What `places` turns into the final ranks: the main column's rank, or the columns' ranks or scores joined."""
    found = [_column_losses(column, scheme, None) for column in columns]
    return _join([losses for losses in found if losses is not None], columns, scheme)[0]


def sampled_ranks(columns: Sequence[Losses], scheme: Scheme, counts: np.ndarray) -> np.ndarray | None:
    """The whole ranking again in each sample: (samples, entries). None when an aggregate cannot be recomputed."""
    found = [losses for column in columns if (losses := _column_losses(column, scheme, counts)) is not None]
    if len(found) < len(columns):
        return None
    # The other samples take the place of those with one class, since a combined board needs as many from each part.
    usable = np.flatnonzero(~np.any([np.isnan(losses).any(axis=1) for losses in found], axis=0))
    if not len(usable):
        return None

    def ranks_in(samples: np.ndarray) -> np.ndarray:
        return places(_join([losses[samples] for losses in found], columns, scheme))

    ranks = by_rows(ranks_in, usable) if found[0].size > _MANY else ranks_in(usable)
    return ranks if len(ranks) == len(counts) else np.resize(ranks, found[0].shape)
