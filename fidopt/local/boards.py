"""Boards made of the rows under `results/`."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fidopt.boards.board import Analysis, Contender, analyse
from fidopt.boards.combining import Part, combine, coverage_notes
from fidopt.boards.design import apart_if_not_open, set_apart, with_design
from fidopt.boards.measuring import case_rows, structures_of
from fidopt.boards.subgroups import chosen_among, find_group, in_group, measure_with_groups, of_group, with_groups
from fidopt.boards.wording import listed
from fidopt.contracts.boards import Board, Entry
from fidopt.contracts.datasets import Descriptor, Group
from fidopt.contracts.documents import suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.locations import results_folder
from fidopt.contracts.methods import method_folders, read_method
from fidopt.contracts.rows import Hardware
from fidopt.contracts.scoring import Scoring
from fidopt.contracts.versions import comparable_version, corrections_since
from fidopt.corpus.built import is_built, open_dataset, stale_notice
from fidopt.corpus.catalogue import described_folders, load_descriptor, load_tracks
from fidopt.corpus.export import case_set_of, evaluation_of
from fidopt.local.results import SUBMITTED, Result, read_results
from fidopt.tasks import default_scoring, task_of

_EVERY_ENTRY = "Every entry is ranked and tested, variants and methods under other licences included."
_OUTDATED = "The scores of outdated entries are not shown. Each says how to score it again."


@dataclass(frozen=True)
class LocalBoard:
    board: Board
    analysis: Analysis | None = None
    """None for a track."""
    entries: Sequence[Entry] = ()


@dataclass(frozen=True)
class Focus:
    """What a dataset's board is narrowed to. By default nothing."""

    group: str | None = None
    """`COLUMN=VALUE`."""
    structures: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    """The keys of those to rank by."""


_WHOLE = Focus()


def local_board(
    target: str, *, every_entry: bool = False, machine: str | None = None, focus: Focus = _WHOLE
) -> LocalBoard:
    """Of a dataset or a track. Times are those of `machine`, by default the one that ran the most methods."""
    name = target.strip().strip("/").removeprefix("benchmark/")
    if results := read_results(name):
        return _dataset_board(name, results, every_entry, machine, focus)
    if track := load_tracks().get(name):
        if focus != _WHOLE:
            raise Refusal(f"{name} is a track. --group, --structure and --metric are for one of its datasets.")
        return LocalBoard(_track_board(name, track, every_entry))
    known = sorted({path.stem for path in results_folder().glob("*/*/*.json")})
    others = suggest(name, [*known, *load_tracks()]) or (f" It has rows for {listed(known)}." if known else "")
    raise Refusal(
        f'{results_folder()} has no rows for "{name}".{others} '
        "`fidopt run METHOD DATASET` writes them; for a server's board, give --server URL."
    )


def _dataset_board(
    name: str, results: list[Result], every_entry: bool, machine: str | None, focus: Focus
) -> LocalBoard:
    outdated = _outdated(name, results)
    current = [result for result in results if result.path not in outdated]
    _require_comparable(name, current)
    machine = _timed_machine(results if machine else current, machine)
    results = _one_of_each(results, machine, outdated)
    newest = max(current or results, key=lambda result: result.rows.provenance.scored_at)
    evaluation, descriptor, provenance = newest.evaluation(), _descriptor(name), newest.rows.provenance
    entries = [_entry(result, every_entry, outdated.get(result.path)) for result in results]
    scoring = _focused(default_scoring(evaluation), focus, entries)
    groups, group = open_dataset(name).groups if is_built(name, "test") else {}, None
    if focus.group is not None:
        group, cases = find_group(groups, focus.group)
        entries, groups = [in_group(entry, scoring, cases) for entry in entries], {}
    contenders = [Contender(entry, measure_with_groups(entry.metrics, scoring, groups)) for entry in entries]
    timed = [
        each if result.machine == machine else _untimed(each) for result, each in zip(results, contenders, strict=True)
    ]
    analysis = analyse(timed, scoring, test_all=every_entry)
    board = with_groups(analysis, public=False)
    elsewhere = {result.machine for result in results} - {machine, SUBMITTED}
    notes = (f"Only times from {machine} are shown. --machine chooses another.",) * bool(elsewhere)
    if outdated.keys() & {result.path for result in results}:
        notes += (_OUTDATED,)
    notes += _reading_notes([result for result in results if result.path not in outdated], evaluation)
    with suppress(Refusal):
        notes += tuple(filter(None, [stale_notice(name)]))
    title = (descriptor and descriptor.title) or name
    board = board.model_copy(update={"title": title, "notes": (*board.notes, *notes)})
    board = of_group(board, group) if group else board
    versions = {
        "Methods": "; ".join(map(_version, results)),
        "Data checksum": provenance.data_checksum[:12],
        "Evaluator": f"Built in, version {provenance.scorer}",
    }
    board = apart_if_not_open(
        with_design(board, descriptor, task_of(provenance.task).failed_case, versions), descriptor
    )
    if descriptor is None:
        board = set_apart(board, f"{name} is neither built nor described here, so its licence is unknown.")
    board = set_apart(board, _EVERY_ENTRY) if every_entry else board
    return LocalBoard(board, replace(analysis, board=board), entries)


def _focused(scoring: Scoring, focus: Focus, entries: Sequence[Entry]) -> Scoring:
    """Ranks by the chosen metrics, on the chosen structures. The other columns are only shown."""
    if not focus.metrics and not focus.structures:
        return scoring
    whole = {column.key: column for column in scoring.columns if not column.structure}
    by_default = [each.structure[1] if each.structure else each.key for each in scoring.deciding_columns]
    keys = [chosen_among(key, list(whole), "metric") for key in focus.metrics] or by_default
    ranked = [whole[key] for key in dict.fromkeys(keys)]
    if focus.structures:
        rows = [structures_of(row) for entry in entries for row in case_rows(entry.metrics).values()]
        names = [chosen_among(name, sorted(set().union(*rows)), "structure") for name in focus.structures]
        known = {key for row in rows for name in names for key in row.get(name, ())}
        if lacking := [column.key for column in ranked if column.key not in known and focus.metrics]:
            raise Refusal(
                f"A single structure has no {listed(lacking, 'or')}. It has {listed(sorted(known & {*whole}))}."
            )
        ranked = [column for column in ranked if column.key in known] or [whole[min(known & {*whole})]]
        ranked = [column.of_structure(name) for name in dict.fromkeys(names) for column in ranked]
    first, *others = (column.model_copy(update={"exclude_from_ranking": False}) for column in ranked)
    shown = [each for each in scoring.columns if each.key not in {column.key for column in ranked}]
    extra = (*others, *(column.model_copy(update={"exclude_from_ranking": True}) for column in shown))
    return scoring.model_copy(
        update={"score": first, "extra_columns": extra, "method": "mean" if others else "absolute"}
    )


def _outdated(name: str, results: list[Result]) -> dict[Path, str]:
    """By file, why a result no longer holds and how to renew it. Only a dataset that is built here can tell."""
    if not is_built(name, "test"):
        return {}
    dataset = open_dataset(name)
    checksum, evaluation = case_set_of(dataset).checksum, evaluation_of(dataset)
    reasons = {}
    for result in results:
        provenance = result.rows.provenance
        corrections = [each.what for each in corrections_since(provenance.scorer, evaluation) if not each.reading_only]
        if provenance.data_checksum != checksum:
            why = f"It was scored before the dataset's {_what_changed(result.evaluation(), evaluation)} changed."
        elif corrections:
            why = f"It was scored before a correction to the scorer. {' '.join(corrections)}"
        else:
            continue
        command = "run {} {}" if provenance.source == "run" else "score {} {} --predictions DIR"
        reasons[result.path] = f"{why} Score it again with `fidopt {command.format(provenance.method, name)}`."
    return reasons


def _reading_notes(results: list[Result], evaluation: Evaluation) -> tuple[str, ...]:
    """Such rows stay ranked, since most files are read as before. Only the files can tell which are not."""
    methods = defaultdict(set)
    for result in results:
        for correction in corrections_since(result.rows.provenance.scorer, evaluation):
            if correction.reading_only:
                methods[correction.what].add(result.rows.provenance.method)
    return tuple(
        f"The outputs of {listed(sorted(names))} were read before a correction, which `fidopt run` or `fidopt score` "
        f"applies. {what}"
        for what, names in methods.items()
    )


def _what_changed(old: Evaluation, new: Evaluation) -> str:
    keys = [key for key, value in new if key not in ("cases", "scorer") and getattr(old, key) != value]
    return f"settings ({', '.join(keys)})" if keys else "cases or ground truth"


def _require_comparable(name: str, results: list[Result]) -> None:
    if len({(each.rows.provenance.data_checksum, each.rows.provenance.scorer) for each in results}) < 2:
        return
    groups = defaultdict(list)
    for result in sorted(results, key=lambda result: result.rows.provenance.scored_at, reverse=True):
        provenance = result.rows.provenance
        groups[provenance.data_checksum, comparable_version(provenance.scorer, result.evaluation())].append(
            str(result.path.relative_to(results_folder().parent))
        )
    if len(groups) > 1:
        raise Refusal.listing(
            f"The rows of {name} were scored on different data checksums or by different scorer versions, and cannot "
            "share a board. Run or score the older ones again, or move them away. The newest come first:",
            [f"data {data[:12]}, scorer {scorer}: {', '.join(paths)}" for (data, scorer), paths in groups.items()],
        )


def _timed_machine(results: list[Result], asked: str | None) -> str | None:
    machines = Counter(result.machine for result in results if result.machine != SUBMITTED)
    if asked is not None and asked not in machines:
        raise Refusal(f'None of these rows was run on "{asked}". Their machines: {listed(list(machines)) or "none"}.')
    return asked or max(machines, key=machines.__getitem__, default=None)


def _one_of_each(results: list[Result], machine: str | None, outdated: Container[Path]) -> list[Result]:
    """A method that ran on several machines has one row: a current one, of the timed machine or else the newest."""
    preferred_last = sorted(
        results, key=lambda each: (each.path not in outdated, each.machine == machine, each.rows.provenance.scored_at)
    )
    by_method = {(result.rows.provenance.method, result.machine == SUBMITTED): result for result in preferred_last}
    return [by_method[key] for key in sorted(by_method)]


def _untimed(contender: Contender) -> Contender:
    return replace(contender, measured=replace(contender.measured, seconds=None, peak_memory_mb=None))


def _entry(result: Result, every_entry: bool, outdated: str | None) -> Entry:
    provenance = result.rows.provenance
    was_run, folder = provenance.source == "run", method_folders().get(provenance.method)
    return Entry(
        id=f"{result.machine}/{provenance.method}",
        name=provenance.method,
        owner=None if was_run else SUBMITTED,
        time=provenance.scored_at,
        kind="method" if was_run else "predictions",
        baseline=was_run and folder is not None and read_method(folder).method.do_nothing,
        licence=provenance.licence,
        machine=provenance.hardware and _described(provenance.hardware),
        metrics={} if outdated else result.rows.metrics,
        unranked_reason=outdated or (None if every_entry else provenance.unranked_reason),
    )


def _described(hardware: Hardware) -> str:
    return f"{hardware.machine} ({', '.join(filter(None, (hardware.cpu, f'{hardware.cores} cores', hardware.gpu)))})"


def _version(result: Result) -> str:
    provenance = result.rows.provenance
    return " ".join(filter(None, (provenance.method, provenance.version)))


def _descriptor(name: str) -> Descriptor | None:
    if is_built(name, "test"):
        return open_dataset(name).descriptor
    return load_descriptor(name) if name in described_folders() else None


def _track_board(name: str, track: Group, every_entry: bool) -> Board:
    parts = []
    for dataset in track.datasets:
        results = read_results(dataset)
        analysis = _dataset_board(dataset, results, every_entry, None, _WHOLE).analysis if results else None
        if analysis and (analysis.board.official or every_entry):
            owners = [contender.entry.owner for contender in analysis.ranked]
            parts.append(Part(dataset, analysis.board, owners, analysis.rank_draws))
    if not parts:
        raise Refusal(
            f"{results_folder()} has no rows for an official dataset of the track {name} ({listed(track.datasets)}). "
            "Run a method on one, or give --all to count its unofficial datasets too."
        )
    board = combine(parts, by_method=True)
    notes = (*board.notes, *coverage_notes(len(parts), track))
    board = board.model_copy(update={"title": track.title, "summary": track.about or "", "notes": notes})
    return set_apart(board, _EVERY_ENTRY) if every_entry else board
