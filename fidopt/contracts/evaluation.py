"""`evaluation.yml`: the scoring settings with every default resolved, and the cases to score."""

from typing import Literal

from fidopt.contracts.documents import Contract
from fidopt.contracts.scoring import Column, Scoring
from fidopt.contracts.tasks import Modality, Task
from fidopt.contracts.versions import SCORER_VERSION

EVALUATION_FILE = "evaluation.yml"

Formula = Literal["l2r_hd95", "l2r_tre", "synthrad_ms_ssim"]
DEFAULT_TOLERANCE = 1.0


class EvaluationCase(Contract):
    id: str
    patient: str
    files: dict[str, str]
    """For each role that the case has, its path relative to `evaluation.yml`.

    Roles: `fixed`, `moving`, `image`, `mask`, `fixed_mask`, `moving_mask`, `labels`, `ignore`, `target`,
    `fixed_labels`, `moving_labels`, `fixed_labels_<set>`, `moving_labels_<set>`, `fixed_landmarks`, `moving_landmarks`.
    """


class Evaluation(Contract):
    format: Literal[1] = 1
    scorer: str = SCORER_VERSION
    dataset: str
    task: Task
    modalities: tuple[Modality, ...]
    dimension: Literal[2, 3] = 3
    unit: str = "mm"
    registration: Literal["deformable", "rigid"] = "deformable"
    large: bool = False
    labels: dict[int, str] = {}
    """The truth's ids and their structures' names. Empty in a registration means every id, named by its number."""
    tolerance: dict[str, float] = {}
    """The surface Dice's tolerance for each structure, in `unit`."""
    aliases: dict[str, str] = {}
    """Other spellings of a structure's name."""
    merges: dict[str, tuple[str, ...]] = {}
    """Structures that are the union of others."""
    other_labels: tuple[str, ...] = ()
    dynamic_range: float = 4095.0
    geometry: bool = False
    formulas: tuple[Formula, ...] = ()
    """Other challenges' own formulas, shown beside ours."""
    cases: tuple[EvaluationCase, ...]

    def has(self, role: str) -> bool:
        return any(role in case.files for case in self.cases)


def default_scoring(evaluation: Evaluation) -> Scoring:
    """A column for each key that the evaluator gives every case, the ranked ones first."""
    columns = {
        Task.REGISTRATION: _registration_columns,
        Task.SEGMENTATION: _segmentation_columns,
        Task.SYNTHESIS: _synthesis_columns,
    }[evaluation.task](evaluation)
    first, *others = sorted(columns, key=lambda column: column.exclude_from_ranking)
    several = any(not column.exclude_from_ranking for column in others)
    return Scoring(score=first, extra_columns=tuple(others), method="mean" if several else "absolute")


def other_labels_key(metric: str, label_set: str) -> str:
    """The key of `dice` or `hd95` on a second pair of label maps. A dot would split a column's path."""
    return f"{metric}_{label_set.replace('.', '_')}"


def _column(key: str, title: str, order: Literal["asc", "desc"], unit: str = "", *, ranked: bool = False) -> Column:
    return Column(
        title=title,
        path=f"aggregates.{key}.mean",
        error_path=f"aggregates.{key}.std",
        case_path=f"case.*.{key}",
        order=order,
        unit=unit,
        exclude_from_ranking=not ranked,
    )


def _registration_columns(evaluation: Evaluation) -> list[Column]:
    unit, columns = evaluation.unit, []
    if evaluation.has("fixed_landmarks"):
        columns += [_column("tre", "TRE", "asc", unit, ranked=True), _column("tre30", "TRE30", "asc", unit)]
        if evaluation.dimension == 2:
            columns.append(_column("rtre", "rTRE", "asc"))
        if "l2r_tre" in evaluation.formulas:
            columns.append(_column("l2r_tre", "TRE (Learn2Reg)", "asc", unit))
    if evaluation.has("fixed_labels"):
        columns += [_column("dice", "Dice", "desc", ranked=True), _column("hd95", "HD95", "asc", unit)]
        if "l2r_hd95" in evaluation.formulas:
            columns.append(_column("l2r_hd95", "HD95 (Learn2Reg)", "asc", "voxels"))
    for name in evaluation.other_labels:
        columns.append(_column(other_labels_key("dice", name), f"Dice ({name})", "desc"))
        columns.append(_column(other_labels_key("hd95", name), f"HD95 ({name})", "asc", unit))
    columns += [
        _column("sdlogj", "SDlogJ", "asc"),
        _column("folding", "Folding", "asc", "%"),
        _column("ndv", "NDV", "asc", "%"),
    ]
    if evaluation.registration == "rigid":
        columns.append(_column("non_rigidity", "Non-rigidity", "asc", unit))
    return columns


def _segmentation_columns(evaluation: Evaluation) -> list[Column]:
    return [
        _column("dice", "Dice", "desc", ranked=True),
        _column("nsd", "NSD", "desc", ranked=True),
        _column("hd95", "HD95", "asc", evaluation.unit),
        _column("assd", "ASSD", "asc", evaluation.unit),
        _column("produced", "Structures produced", "desc"),
        _column("missed", "Structures missed", "asc"),
        _column("false_positives", "False positives", "asc"),
    ]


def _synthesis_columns(evaluation: Evaluation) -> list[Column]:
    columns = [
        _column("mae", "MAE", "asc", "HU" if evaluation.modalities[-1] == "ct" else "", ranked=True),
        _column("psnr", "PSNR", "desc", "dB", ranked=True),
        _column("ssim", "SSIM", "desc", ranked=True),
    ]
    if "synthrad_ms_ssim" in evaluation.formulas:
        columns.append(_column("synthrad_ms_ssim", "MS-SSIM (SynthRAD)", "desc"))
    if evaluation.geometry:
        columns.append(_column("geometry_dice", "Dice (anatomy)", "desc"))
        columns.append(_column("geometry_hd95", "HD95 (anatomy)", "asc", evaluation.unit))
    return columns
