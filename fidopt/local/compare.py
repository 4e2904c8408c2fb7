"""`fidopt compare`: from a folder of ground truth and folders of predictions to a board, its tables and its report."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fidopt.boards import exports
from fidopt.boards.board import Contender, analyse
from fidopt.boards.design import with_design
from fidopt.boards.html import insights_html, pictures_html, report_html
from fidopt.boards.insights import worst_first
from fidopt.boards.measuring import case_rows, structures_of
from fidopt.boards.paired_tests import LEADERS
from fidopt.boards.paper import methods_html, paper_files
from fidopt.boards.subgroups import measure_with_groups, with_groups
from fidopt.boards.wording import counted
from fidopt.contracts.boards import Entry
from fidopt.contracts.documents import read_document, write_atomically
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.rows import diagnoses
from fidopt.contracts.slices import SLICES_FILE, CaseSlices, Slices
from fidopt.contracts.tasks import Task
from fidopt.contracts.text import Progress, several, silently
from fidopt.corpus.built import BuiltDataset
from fidopt.corpus.folders import Hints, dataset_of
from fidopt.local.boards import LocalBoard
from fidopt.local.score import accepted_outputs, export
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.predictions import MissingCases, prediction_outputs
from fidopt.pipeline.score import EvaluatorFailed, evaluate, render_cases
from fidopt.sandbox.processes import ProcessSandbox
from fidopt.tasks import default_scoring, task_of

Place = str | os.PathLike[str]
Picture = tuple[str, str, CaseSlices, bytes]
"""An entry's name, a case, what its pictures show, and the PNG of its worst slice."""

_PICTURED_CASES = 3
_RATER = "A second reader, shown as the scale of human agreement."
# The dataset's checks speak of a descriptor, which here is made of the options.
_OPTIONS = {
    '"truth.positive"': "--positive",
    '"truth.class"': "--class",
    '"truth.regions"': "--region",
    '"truth.lesions"': "--lesions",
    '"truth.tolerance_mm"': "--tolerance",
    '"truth.dynamic_range"': "--range",
    "truth.lesions": "--lesions",
    "truth.regions": "--region",
    "truth.tolerance_mm": "--tolerance",
    '"groups"': "--by",
}


@dataclass(frozen=True)
class Options:
    """What `fidopt.compare` takes by name. `fidopt compare` has an option for each."""

    regions: Mapping[str, Sequence[int]] | None = None
    lesions: str | None = None
    tolerance: float | None = None
    images: Place | None = None
    masks: Place | None = None
    table: Place | None = None
    by: str | Sequence[str] = ()
    rater: Place | None = None
    task: str | None = None
    voxels: bool = False
    class_column: str | None = None
    positive: str | None = None
    dynamic_range: float | None = None
    output: Place | None = None
    """The folder for the report and the tables. With None nothing is kept."""


def compare(truth: Place, *predictions: Place | Sequence[Place], **options: Any) -> list[dict[str, Any]]:
    """Scores each folder of predictions against the ground truth. Input that cannot be scored raises `ValueError`.

    Each record is one value: `entry`, `rank`, `case`, `patient`, `structure`, `metric`, `value`, `low` and `high`.
    """
    places = [each for given in predictions for each in ([given] if isinstance(given, str | os.PathLike) else given)]
    try:
        return records_of(compare_folders(Path(truth), [Path(each) for each in places], Options(**options)))
    except (Refusal, EvaluatorFailed) as refusal:
        raise ValueError(str(refusal)) from None


def compare_folders(truth: Path, predictions: Sequence[Path], options: Options, say: Progress = silently) -> LocalBoard:
    """The user's own files need no container, so the evaluator runs as a plain process."""
    rater = [Path(options.rater)] if options.rater else []
    if not predictions:
        raise Refusal("Give at least one folder of predictions after the ground truth.")
    sources = _named([*predictions, *rater])
    output = Path(options.output) if options.output else None
    if output and (
        inputs := [each for each in (truth, *sources.values()) if output.resolve().is_relative_to(each.resolve())]
    ):
        raise Refusal(
            f"{output} is inside {inputs[0]}, where its files would be taken for cases. Give another --output."
        )
    with _work_folder(output) as work:
        dataset, assumed = dataset_of(truth, _hints(list(sources.values()), options), work / "read", say)
        cases, entries, pictures = export(dataset, work / "truth"), [], []
        assumed = [_summary(dataset, cases), *map(_in_options, assumed)]
        for line in assumed:
            say(line)
        for number, (name, source) in enumerate(sources.items()):
            say(f"Scoring {name}.")
            metrics, outputs = _score(name, source, cases, options, work / str(number), say)
            reason = _RATER if source in rater else None
            entries.append(Entry(id=name, name=name, metrics=metrics, unranked_reason=reason))
            if output and not task_of(cases.evaluation.task).predictions_in_table:
                pictures += _worst_pictures(entries[-1], cases, outputs, work / str(number) / "pictures")
    found = _board(dataset, cases, entries, assumed)
    if output:
        _write_files(found, cases.evaluation, pictures, output)
    return found


def _named(sources: Sequence[Path]) -> dict[str, Path]:
    """Each is called after its folder, with as many of the folders above as tell it from the others."""
    if missing := [str(each) for each in sources if not each.exists()]:
        raise Refusal(f"There is no {several(missing)}.")
    paths = [Path(os.path.abspath(each)) for each in sources]  # noqa: PTH100 (a link keeps its own name)
    if len(set(paths)) < len(paths):
        raise Refusal(f"{max(paths, key=paths.count)} is given twice.")
    parts = [(*path.parent.parts, path.name if path.is_dir() else path.stem) for path in paths]
    parts = parts if len(set(parts)) == len(parts) else [path.parts for path in paths]
    named = {}
    for own, source in zip(parts, sources, strict=True):
        endings = (own[-length:] for length in range(1, len(own) + 1))
        unique = next((each for each in endings if sum(other[-len(each) :] == each for other in parts) == 1), own)
        named["/".join(unique)] = source
    return named


def _hints(predictions: list[Path], options: Options) -> Hints:
    truth = {
        "regions": options.regions or None,
        "lesions": options.lesions,
        "tolerance_mm": options.tolerance,
        "class": options.class_column,
        "positive": options.positive,
        "dynamic_range": options.dynamic_range,
    }
    images, masks, table = (Path(each) if each else None for each in (options.images, options.masks, options.table))
    task: Task | None = task_of(options.task).name if options.task else None
    by = [options.by] if isinstance(options.by, str) else list(options.by)
    return Hints(
        predictions, task, images, masks, table, by, {key: value for key, value in truth.items() if value is not None}
    )


@contextmanager
def _work_folder(output: Path | None) -> Iterator[Path]:
    """Inside the output folder, so that nothing is written elsewhere. A refusal leaves no new folder behind."""
    is_new = output is not None and not output.exists()
    try:
        if output:
            output.mkdir(parents=True, exist_ok=True)
        work = tempfile.TemporaryDirectory(prefix=".work-", dir=output)
    except OSError as error:
        raise Refusal(f"Cannot write into {output}: {error.strerror}. Give another --output.") from None
    try:
        with work as folder:
            yield Path(folder).absolute()
    except Refusal as refusal:
        if output and is_new:
            with suppress(OSError):
                output.rmdir()
        raise Refusal(_in_options(str(refusal))) from None


def _in_options(message: str) -> str:
    for key, option in _OPTIONS.items():
        message = message.replace(key, option)
    return message


def _summary(dataset: BuiltDataset, cases: Cases) -> str:
    evaluation, patients = cases.evaluation, len(set(dataset.patients.values()))
    parts = [
        f"Task: {evaluation.task}, on {len(cases.ids)} cases" + f" of {patients} patients" * (patients < len(cases.ids))
    ]
    if len(evaluation.classes) == 2:
        parts.append(f"The positive class is {evaluation.classes[1]}")
    if task_of(evaluation.task).writes_terminology:
        tolerances = " or ".join(f"{each:g}" for each in sorted(set(evaluation.tolerance.values())))
        parts.append(f"Structures: {several(list(evaluation.tolerance), 12)}")
        parts.append(f"NSD's tolerance is {tolerances} {evaluation.unit}")
    return ". ".join(parts) + "."


def _score(
    name: str, source: Path, cases: Cases, options: Options, work: Path, say: Progress
) -> tuple[dict[str, Any], dict[str, Path]]:
    files = [path.name for path in source.rglob("*")] if task_of(cases.evaluation.task).writes_field else []
    voxels = options.voxels or any(re.fullmatch(r"disp(_\d+_\d+){1,2}\..+", file) for file in files)
    if voxels and not options.voxels:
        say(f"The fields of {name} have Learn2Reg's names, so they are read as displacements in voxels.")
    try:
        given = prediction_outputs(source, cases, work / "predictions", voxels=voxels)
    except MissingCases as refusal:
        lacking = set(refusal.names)
        present = {case: case for case in cases.ids if case not in lacking}
        given = prediction_outputs(source, cases, work / "present", names=present, voxels=voxels)
    outputs, outcomes = accepted_outputs(ProcessSandbox(), cases, given, work / "accepted", voxels=voxels)
    metrics = evaluate(ProcessSandbox(), cases, outputs, work / "scores", outcomes=outcomes)
    substitute = task_of(cases.evaluation.task).failed_case
    if missing := [case for case in cases.ids if case not in given]:
        say(f"Warning: {name} lacks {counted(len(missing), 'case')}, scored as {substitute}: {several(missing, 20)}.")
    failed = [case for case in given if metrics["case"][case]["status"] != "ok"]
    for case in failed[:5]:
        say(f"Warning: {name} fails on {case}. {metrics['case'][case]['error']}")
    if failed[5:]:
        say(f"Warning: {name} also fails on {several(failed[5:], 20)}.")
    for line in diagnoses(metrics["case"]):
        say(f"Warning: {name}: {line}")
    return metrics, outputs


def _worst_pictures(entry: Entry, cases: Cases, outputs: Mapping[str, Path], work: Path) -> list[Picture]:
    worst = [case for case in worst_first(entry.metrics, default_scoring(cases.evaluation)) if case in outputs]
    if not (chosen := {case: outputs[case] for case in worst[:_PICTURED_CASES]}):
        return []
    folder = render_cases(ProcessSandbox(), cases, chosen, work)
    drawn, pictures = read_document(Slices, folder / SLICES_FILE).cases, []
    for case in chosen:
        own = drawn[case]
        pictures.append((entry.name, case, own, (folder / own.slices[own.start].file).read_bytes()))
    return pictures


def _board(dataset: BuiltDataset, cases: Cases, entries: list[Entry], assumed: list[str]) -> LocalBoard:
    scoring, evaluation = default_scoring(cases.evaluation), cases.evaluation
    contenders = [Contender(entry, measure_with_groups(entry.metrics, scoring, dataset.groups)) for entry in entries]
    analysis = analyse(contenders, scoring, test_all=True)
    board = with_groups(analysis, public=False).model_copy(update={"title": dataset.descriptor.title})
    facts = {"Assumed": " ".join(assumed), "Evaluator": f"Built in, version {evaluation.scorer}"}
    board = with_design(board, dataset.descriptor, task_of(evaluation.task).failed_case, facts)
    # The descriptor's licence and modality were only filled in to make one.
    kept = {label: text for label, text in board.facts.items() if label not in ("Licence", "Truth", "Ground truth")}
    board = board.model_copy(update={"facts": kept | {"Task": evaluation.task.title()}})
    return LocalBoard(board, replace(analysis, board=board), entries)


def _write_files(found: LocalBoard, evaluation: Evaluation, pictures: Sequence[Picture], output: Path) -> None:
    board, analysis = found.board, found.analysis
    assert analysis
    insights = insights_html(analysis, [contender.entry for contender in analysis.ranked[:LEADERS]])
    files = {
        "report.html": report_html(board, insights + pictures_html(pictures) + methods_html(analysis, evaluation)),
        "board.csv": exports.board_csv(board),
        "cases.csv": "".join(exports.cases_csv(found.entries, analysis.scoring)),
        "structures.csv": exports.structures_csv(found.entries),
        "pairs.csv": exports.pairs_csv(analysis),
        "groups.csv": exports.groups_csv(board),
    }
    for name, text in files.items():
        write_atomically(output / name, text.encode(errors="replace"))
    for name, content in paper_files(analysis, found.entries).items():
        write_atomically(output / name, content)


def records_of(found: LocalBoard) -> list[dict[str, Any]]:
    """Each entry's overall values, which have no case, then its values by case and by structure. None is rounded."""
    assert found.analysis
    lines = {line.id: line for line in (*found.board.ranked, *found.board.unranked)}
    keys, records = [column.key for column in found.analysis.scoring.columns if not column.structure], []
    for entry in found.entries:
        line = lines[entry.id]
        blank = {"entry": entry.name, "rank": line.rank} | dict.fromkeys(("case", "patient", "structure"))
        blank |= dict.fromkeys(("metric", "value", "low", "high"))
        for key, aggregate in entry.metrics["aggregates"].items():
            if key in keys:
                low, high = line.aggregates.get(key, {}).get("interval") or (None, None)
                value = aggregate.get("mean", aggregate.get("value"))
                records.append(blank | {"metric": key, "value": value, "low": low, "high": high})
        for case, row in case_rows(entry.metrics).items():
            for structure, scores in [(None, row), *structures_of(row).items()]:
                place = blank | {"case": case, "patient": row["patient"], "structure": structure}
                records += [place | {"metric": key, "value": scores[key]} for key in keys if key in scores]
    return records
