"""How a board's numbers and sentences are written, on a page, in a terminal and in a paper alike."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from fidopt.contracts.boards import Comparison, Credit, Heading, Line, Subgroup
from fidopt.contracts.scoring import Column, Scheme

PUBLIC_GROUP_DECIMALS = 2
_LARGEST_WRITTEN_OUT = 1e12
_MOST_NAMED = 4


def number(value: float | None, decimals: int) -> str:
    if value is None:
        return "–"
    return f"{value:.{decimals}f}" if abs(value) < _LARGEST_WRITTEN_OUT else f"{value:.{decimals}e}"


def titled(column: Heading | Column) -> str:
    return f"{column.title} ({column.unit})" if column.unit else column.title


def arrow(column: Heading | Column) -> str:
    """Points the better way."""
    return "↑" if column.order == "desc" else "↓"


def span(ranks: tuple[int, int] | None) -> str:
    return "–".join(map(str, ranks or ()))


def group_name(group: Subgroup) -> str:
    return f"{group.column}={group.value}"


def group_score(line: Line, group: Subgroup | None, column: Heading) -> str:
    value = line.groups.get(group.column, {}).get(group.value, {}).get(column.key) if group else None
    is_public = group is not None and group.patients is None
    return number(value, min(column.decimals, PUBLIC_GROUP_DECIMALS) if is_public else column.decimals)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return f"{seconds:g} s" if seconds < 600 else f"{seconds / 60:.0f} min"


def memory(megabytes: float | None) -> str:
    if megabytes is None:
        return "–"
    return f"{megabytes:g} MB" if megabytes < 1000 else f"{megabytes / 1024:.1f} GB"


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].removesuffix('.')}."


def distinct_names(lines: Sequence[Credit]) -> list[str]:
    """Namesakes get their team, and where that is not enough their position."""
    names = [line.name for line in lines]
    suffixes = ([f" ({line.team})" * bool(line.team) for line in lines], [f" #{n + 1}" for n in range(len(lines))])
    for suffix in suffixes:
        uses = Counter(names)
        names = [name + end if uses[name] > 1 else name for name, end in zip(names, suffix, strict=True)]
    return names


def rule(scheme: Scheme, columns: Sequence[Column]) -> str:
    weighted = _is_weighted(columns)
    titles = listed([column.title + f" (weight {column.weight:g})" * weighted for column in columns])
    mean = "weighted " * weighted + "mean"
    then = f", then by the {mean} of those ranks" * (len(columns) > 1)
    if scheme == "rank-then-aggregate":
        return f"Ranked by the mean rank over the patients in {titles}{then}."
    if scheme == "test-then-rank":
        return f"Ranked by how many other entries each beats in {titles}{then}."
    if len(columns) == 1:
        return f"Ranked by {titles}."
    if scheme == "normalised":
        return f"Ranked by the {mean} of {titles}, each scaled from 0 for the worst entry to 1 for the best."
    return f"Ranked by the {'median' if scheme == 'median' else mean} of the ranks in {titles}."


def _is_weighted(columns: Sequence[Column]) -> bool:
    return len({column.weight for column in columns}) > 1


def rank_score_title(scheme: Scheme, columns: Sequence[Column]) -> str:
    if scheme == "normalised":
        return "Normalised score" * (len(columns) > 1)
    return "Weighted rank" * _is_weighted(columns)


def verdict(comparison: Comparison, ranked: Sequence[Line], columns: Sequence[Column]) -> list[str]:
    """The first tested line against each of the others, with equal outcomes gathered into one sentence."""
    names = distinct_names([ranked[position] for position in comparison.lines])
    first = comparison.lines[0]

    def won(winner: int, loser: int) -> str:
        return listed([column.title for column in columns if (winner, loser) in comparison.wins[column.key]])

    rivals = defaultdict(list)
    for position, name in zip(comparison.lines[1:], names[1:], strict=True):
        rivals[won(first, position), won(position, first)].append(name)
    are_all, by_patient = len(rivals) == 1, not any(column.statistic for column in columns)
    return [_outcome(names[0], group, *outcome, are_all, by_patient) for outcome, group in rivals.items()]


def _outcome(leader: str, rivals: list[str], wins: str, losses: str, are_all: bool, by_patient: bool) -> str:
    if len(rivals) > _MOST_NAMED:
        named = rivals[: _MOST_NAMED - 1]
        rivals = ["the other tested entries"] if are_all else [*named, f"{len(rivals) - len(named)} more"]
    if wins and losses:
        return f"{leader} beats {listed(rivals)} in {wins}, but loses in {losses}."
    if wins:
        return f"{leader} beats {listed(rivals)} in {wins}."
    if losses:
        return f"{leader} loses to {listed(rivals)} in {losses}{', patient by patient' * by_patient}."
    return f"{leader} cannot be told apart from {listed(rivals)}."
