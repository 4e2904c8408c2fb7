"""What a paper needs of a board: its tables, its figures, and a paragraph on the methods."""

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any

from markupsafe import Markup

from fidopt.boards import plots, wording
from fidopt.boards.board import Analysis, analyse, contenders_of
from fidopt.boards.bootstrap import SAMPLES
from fidopt.boards.exports import as_csv, as_latex
from fidopt.boards.insights import differences
from fidopt.boards.measuring import case_rows, structures_of
from fidopt.contracts.boards import Board, Entry, Heading, Line
from fidopt.contracts.evaluation import DEFAULT_TOLERANCE, Evaluation

_MOST_COLUMNS = 3
"""With its interval each, no more fit the width of a page. The CSV has all."""
_MOST_ROWS = 36
_MARKS = (
    "In brackets: 95 % bootstrap interval. In each ranked metric the best entry is bold, and those that it does not "
    "beat significantly are underlined."
)
_DEFINITIONS = {
    "dice": "twice the overlap of the two masks over the sum of their sizes, in voxels",
    "nsd": "the share of both surfaces' area that lies within the tolerance of the other surface ({tolerance})",
    "hd95": "the larger of the two directed 95th percentiles of the surface distances, weighted by area",
    "assd": "the mean distance over both surfaces together, weighted by area",
    "tre": "the mean distance between corresponding landmarks after registration",
    "tre30": "the same over the 30 % of the landmarks that were farthest apart before it",
    "sdlogj": "the standard deviation of ln(J + 3), where J is the Jacobian determinant",
    "folding": "the percentage of voxels in which that determinant is not positive",
    "mae": "the mean absolute difference inside the body mask",
    "psnr": "taken inside that mask, after clipping both images to a range of {range:g}",
    "ssim": "the mean inside that mask, with a uniform window of 7 voxels a side and the same range",
    "auroc": "the chance that a positive case outscores a negative one, with ties as half, and with more than two "
    "classes the mean of each class against the rest",
    "ap": "the sum of precision times each rise in recall, without interpolation",
    "detection_score": "the mean of the cases' AUROC and the lesions' AP, where a candidate matches one lesion at an "
    "intersection over union of 0.1 or more",
    "balanced_accuracy": "the mean recall of the classes, with the most probable class as the prediction",
    "brier": "the mean squared error of the probabilities",
    "ece": "the gap between probability and frequency, averaged over 10 equal bins by their numbers of cases",
}


def by_structure(analysis: Analysis, entries: Sequence[Entry]) -> dict[str, Analysis]:
    """Each structure's own board. Its tests are a family of their own."""
    rows = [structures_of(row) for entry in entries for row in case_rows(entry.metrics).values()]
    keys = {key for row in rows for scores in row.values() for key in scores}
    ranked = {each.structure[1] if each.structure else each.key for each in analysis.scoring.deciding_columns}
    columns = [
        column.model_copy(update={"exclude_from_ranking": column.key not in ranked})
        for column in sorted(analysis.scoring.columns, key=lambda column: column.key not in ranked)
        if column.key in keys
    ]
    found = {}
    for name in dict.fromkeys(name for row in rows for name in row) if columns else ():
        score, *extra = (column.of_structure(name).model_copy(update={"title": column.title}) for column in columns)
        scoring = analysis.scoring.model_copy(update={"score": score, "extra_columns": tuple(extra), "method": "mean"})
        found[name] = analyse(contenders_of(entries, scoring), scoring, test_all=True)
    return found


def paper_files(analysis: Analysis, entries: Sequence[Entry]) -> dict[str, bytes]:
    """By path. `entries` are all of the board's, with their documents."""
    from fidopt.boards.figures import figure_files

    structures = by_structure(analysis, entries)
    parts = {"": analysis} | structures
    texts = {
        "table.tex": _latex_tables(analysis, structures),
        "summary.csv": as_csv(_summary_rows(parts)),
        "differences.csv": as_csv(_difference_rows(parts)),
    }
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    ranked = [contender.entry for contender in analysis.ranked]
    shown = ranked + [entry for entry in entries if entry.id not in {each.id for each in ranked}]
    for plot in plots.paper_plots(analysis, shown):
        name = re.sub(r"[\W_]+", "-", plot.title).strip("-").lower()[:100]
        while f"figures/{name}.pdf" in files:
            name += "-2"
        files |= {f"figures/{name}.{ending}": content for ending, content in figure_files(plot).items()}
    return files


def mark_of(board: Board, line: Line, column: Heading) -> str:
    """`best`, `not-beaten` for an entry that no best one beats significantly, or nothing."""
    if not column.ranked or column.key not in line.ranks:
        return ""
    best = [place for place, each in enumerate(board.ranked) if each.ranks.get(column.key) == 1]
    own = board.ranked.index(line)
    if own in best:
        return "best"
    wins = board.comparison.wins[column.key] if board.comparison else ()
    return "not-beaten" if line.possible_ranks and not any((place, own) in wins for place in best) else ""


def _metric(key: str, structure: str) -> str:
    return key.removeprefix(f"structures.{structure}.") if structure else key


def _summary_rows(parts: Mapping[str, Analysis]) -> Iterator[Sequence[Any]]:
    yield "name", "structure", "metric", "value", "std", "low", "high", "mark"
    for structure, analysis in parts.items():
        board = analysis.board
        for line in (*board.ranked, *board.unranked):
            for column in board.columns:
                if found := line.aggregates.get(column.key):
                    numbers = found["mean"], found.get("std"), *found.get("interval", (None, None))
                    yield line.name, structure, _metric(column.key, structure), *numbers, mark_of(board, line, column)


def _difference_rows(parts: Mapping[str, Analysis]) -> Iterator[Sequence[Any]]:
    yield "name", "other", "structure", "metric", "difference", "low", "high", "p_holm"
    for structure, analysis in parts.items():
        for each in differences(analysis):
            names = (analysis.board.ranked[place].name for place in (each.first, each.second))
            numbers = each.value, *(each.interval or (None, None)), each.p_value
            yield *names, structure, _metric(each.column.key, structure), *numbers


def _latex_number(value: float, interval: Sequence[float] | None, decimals: int, mark: str = "") -> str:
    number = wording.number(value, decimals)
    marked = {"best": rf"\mathbf{{{number}}}", "not-beaten": rf"\underline{{{number}}}"}.get(mark, number)
    ends = ", ".join(wording.number(end, decimals) for end in interval or ())
    return f"${marked}$" + rf" {{\scriptsize $[{ends}]$}}" * bool(ends)


def _latex_rows(board: Board, columns: Sequence[Heading]) -> list[list[str]]:
    def cell(line: Line, column: Heading) -> str:
        found = line.aggregates.get(column.key)
        mark = mark_of(board, line, column)
        return _latex_number(found["mean"], found.get("interval"), column.decimals, mark) if found else "--"

    lines = (*board.ranked, *board.unranked)
    return [[as_latex(line.name), *(cell(line, column) for column in columns)] for line in lines]


def _latex_table(caption: str, header: Sequence[str], blocks: Sequence[Sequence[Sequence[str]]], names: int) -> str:
    """A rule parts the blocks. The first `names` columns hold text."""
    rows = [row for block in blocks for row in (r"\midrule", *(" & ".join(cells) + r" \\" for cells in block))]
    start = [
        r"\begin{table*}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{as_latex(caption)}}}",
        # Long names can make a table wider than the page. Only then is it scaled.
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
    ]
    tabular = rf"\begin{{tabular}}{{{'l' * names}{'r' * (len(header) - names)}}}"
    end = [r"\bottomrule", r"\end{tabular}}", r"\end{table*}", ""]
    return "\n".join([*start, tabular, r"\toprule", " & ".join(header) + r" \\", *rows, *end])


def _latex_titles(columns: Sequence[Heading]) -> list[str]:
    arrows = {"desc": r"$\uparrow$", "asc": r"$\downarrow$"}
    return [f"{as_latex(wording.titled(column))} {arrows[column.order]}" for column in columns]


def _latex_tables(analysis: Analysis, structures: Mapping[str, Analysis]) -> str:
    board = analysis.board
    columns = sorted(board.columns, key=lambda column: not column.ranked)
    size = f"Results on {board.facts['Test set']}." if "Test set" in board.facts else "Results."
    caption, ranked, tables = (
        " ".join([size, board.rule, _MARKS, *board.verdict, *_failures(board)]),
        len(board.ranked),
        [],
    )
    for start in range(0, len(analysis.scoring.deciding_columns), _MOST_COLUMNS):
        some = columns[start : start + _MOST_COLUMNS]
        rows = _latex_rows(board, some)
        blocks = list(filter(None, (rows[:ranked], rows[ranked:])))
        tables.append(
            _latex_table("Results, continued." if start else caption, ["Method", *_latex_titles(some)], blocks, 1)
        )
    if pairs := differences(analysis, first_only=True):
        block = [
            [
                as_latex(board.ranked[each.second].name),
                as_latex(wording.titled(each.column)),
                _latex_number(each.value, each.interval, analysis.scoring.decimals_of(each.column)),
                "$<0.001$" if each.p_value < 0.001 else f"${each.p_value:.3f}$",
            ]
            for each in pairs
        ]
        caption = (
            f"{board.ranked[pairs[0].first].name} minus each other method, paired by patient. The 95 % bootstrap "
            "intervals are not corrected for multiple comparisons. The p-values are, by Holm's method."
        )
        tables.append(_latex_table(caption, ["Against", "Metric", "Difference", "$p$"], [block], 2))
    blocks = [
        [
            [as_latex(name) * (number == 0), *row]
            for number, row in enumerate(_latex_rows(each.board, each.board.columns[:_MOST_COLUMNS]))
        ]
        for name, each in structures.items()
    ]
    step = max(_MOST_ROWS // max(len(rows), 1), 1)
    for start in range(0, len(blocks), step):
        header = ["Structure", "Method", *_latex_titles(next(iter(structures.values())).board.columns[:_MOST_COLUMNS])]
        caption = f"Results by structure{', continued' * (start > 0)}. {_MARKS} Each structure is tested by itself."
        tables.append(_latex_table(caption, header, blocks[start : start + step], 2))
    return "% Needs \\usepackage{booktabs,graphicx}.\n" + "\n".join(tables)


def _failures(board: Board) -> list[str]:
    failed = [line for line in (*board.ranked, *board.unranked) if line.failed_cases]
    return [
        f"{line.name} lacked a valid output for {wording.counted(line.failed_cases or 0, 'case')}." for line in failed
    ]


def methods_paragraph(analysis: Analysis, evaluation: Evaluation) -> str:
    board, scoring = analysis.board, analysis.scoring
    columns = [column for column in scoring.columns if not column.structure]
    special = [f"{value:g} {evaluation.unit} for {name}" for name, value in evaluation.tolerance.items()]
    values = set(evaluation.tolerance.values()) or {DEFAULT_TOLERANCE}
    tolerance = f"{min(values):g} {evaluation.unit}" if len(values) == 1 else wording.listed(special)
    sentences = [
        f"Results were computed with fidopt {metadata.version('fidopt')} (scorer version {evaluation.scorer}) on "
        f"{board.facts.get('Test set', 'the test set')}."
    ]
    sentences += [
        f"{column.title} is {_DEFINITIONS[column.key].format(tolerance=tolerance, range=evaluation.dynamic_range)}."
        for column in columns
        if column.key in _DEFINITIONS
    ]
    if any(column.key == "hd95" for column in columns):
        sentences.append(
            "Surfaces are those of marching cubes, as in DeepMind's surface-distance. A case's score is the mean over "
            "its structures. A structure that only one map holds has no overlap, and the image's diagonal as its "
            "distance; one that neither holds is left out."
            if any(column.key == "nsd" for column in columns)
            else "The moving labels are warped by nearest neighbour, and a case's score is the mean over the "
            "structures that both images have. One that the warp loses scores 0, and the image's diagonal as HD95."
        )
    sentences += [text for label, text in board.facts.items() if label.startswith("Lesion")]
    if failed := board.facts.get("A failed case"):
        sentences += [f"A case without a valid output {failed[0].lower()}{failed[1:]}", *_failures(board)]
    if any(column.statistic for column in columns):
        sentences.append("Each statistic is taken over all cases, and computed again on every bootstrap sample.")
        test = "each difference over its bootstrap standard deviation, against Student's t"
    else:
        sentences.append("Scores were averaged over each patient's cases, and then over the patients.")
        test = "the Wilcoxon signed-rank test on the patients' scores, with zero differences dropped"
    sentences += [
        f"Intervals are 95 % expanded percentile intervals from {SAMPLES:,} bootstrap samples of the patients.",
        f"Methods were {board.rule[0].lower()}{board.rule[1:]}",
    ]
    if board.comparison:
        sentences.append(
            f"Each pair of methods was compared by {test}, one-sided in both directions, with Holm's correction over "
            "all pairs and ranked metrics at the 5 % level."
        )
    return " ".join(sentences)


def methods_html(analysis: Analysis, evaluation: Evaluation) -> Markup:
    return Markup('<h2>Methods</h2>\n<div class="card"><p>{}</p></div>').format(methods_paragraph(analysis, evaluation))
