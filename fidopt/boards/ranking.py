"""The ranking schemes, on arrays. Every value here is a loss: lower is better."""

from collections.abc import Sequence

import numpy as np

from fidopt.boards.bootstrap import agrees, drawn_means, drawn_medians
from fidopt.boards.measuring import Losses
from fidopt.boards.paired_tests import count_wins
from fidopt.contracts.scoring import Scheme

MOST_TESTED_THEN_RANKED = 50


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


def _drawn_aggregates(column: Losses, counts: np.ndarray) -> np.ndarray | None:
    """An entry without patients keeps its aggregate in every draw. None when the aggregate cannot be recomputed."""
    complete = column.complete
    for statistic, in_draws in ((np.mean, drawn_means), (np.median, drawn_medians)):
        if complete.any() and agrees(column.overall[complete], column.by_patient[complete], statistic).all():
            drawn = np.tile(column.overall, (len(counts), 1))
            drawn[:, complete] = in_draws(column.by_patient[complete], counts)
            return drawn
    return None


def _column_losses(column: Losses, scheme: Scheme, counts: np.ndarray | None) -> np.ndarray | None:
    every_patient_once = np.ones((1, column.by_patient.shape[1]))
    if scheme == "rank-then-aggregate":
        return drawn_means(places(column.by_patient.T).T, every_patient_once if counts is None else counts)
    if scheme == "test-then-rank":
        return -count_wins(column.by_patient, every_patient_once if counts is None else counts)
    return column.overall[np.newaxis] if counts is None else _drawn_aggregates(column, counts)


def _join(column_losses: Sequence[np.ndarray], scheme: Scheme) -> np.ndarray:
    ranks = [places(losses) for losses in (column_losses[:1] if scheme == "absolute" else column_losses)]
    return np.median(ranks, axis=0) if scheme == "median" else np.mean(ranks, axis=0)


def rank_scores(columns: Sequence[Losses], scheme: Scheme) -> np.ndarray:
    """What `places` turns into the final ranks: the main column's rank, or the mean or median of the columns'."""
    found = [_column_losses(column, scheme, None) for column in columns]
    return _join([losses for losses in found if losses is not None], scheme)[0]


def drawn_ranks(columns: Sequence[Losses], scheme: Scheme, counts: np.ndarray) -> np.ndarray | None:
    """The whole ranking again in each draw: (draws, entries). None when an aggregate cannot be recomputed."""
    found = [losses for column in columns if (losses := _column_losses(column, scheme, counts)) is not None]
    return places(_join(found, scheme)) if len(found) == len(columns) else None
