"""`evaluation.yml`: the scoring settings with every default resolved, and the cases to score."""

from typing import Literal

from fidopt.contracts.documents import Contract
from fidopt.contracts.lesions import LesionRule
from fidopt.contracts.structures import Structures
from fidopt.contracts.tasks import Modality, Task
from fidopt.contracts.versions import SCORER_VERSION

EVALUATION_FILE = "evaluation.yml"

Formula = Literal["l2r_hd95", "l2r_tre", "synthrad_ms_ssim"]
DEFAULT_TOLERANCE = 1.0
IGNORED = "ignore"


class EvaluationCase(Contract):
    id: str
    patient: str
    files: dict[str, str]
    """For each role that the case has, its path relative to `evaluation.yml`.

    Roles: `fixed`, `moving`, `image`, `mask`, `fixed_mask`, `moving_mask`, `labels`, `ignore`, `target`, `class`,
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
    regions: dict[str, tuple[int, ...]] = {}
    """Unions of those ids, which may overlap. Where given, they are the structures that are scored."""
    ignore_labels: tuple[int, ...] = ()
    """Where the truth has one of these ids, both maps count as background."""
    lesions: LesionRule | None = None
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
    classes: tuple[str, ...] = ()
    """Of a classification, in the order of its scores. Of two, the second is the positive one."""
    all_positive: bool = False
    """Every case of a detection has a lesion, so there is no AUROC."""
    cases: tuple[EvaluationCase, ...]

    @property
    def terminology(self) -> dict[int, str]:
        """Names every id that the truth may hold, for a label map that uses the dataset's ids."""
        return self.labels | dict.fromkeys(self.ignore_labels, IGNORED)

    @property
    def names(self) -> list[str]:
        """What a prediction's terminology may call its ids."""
        return list(dict.fromkeys([*self.labels.values(), *self.regions]))

    @property
    def structures(self) -> Structures:
        return Structures(aliases=self.aliases, merges=self.merges)

    def has(self, role: str) -> bool:
        return any(role in case.files for case in self.cases)
