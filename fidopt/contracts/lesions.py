"""`truth.lesions`: the rule by which lesions are told apart, matched and scored, and the challenges' own rules."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from fidopt.contracts.documents import Contract, suggest

MOST_DILATION = 20

LesionScore = Literal[
    "lesion_f1", "lesion_precision", "lesion_recall", "panoptic_quality", "lesion_dice", "lesion_hd95", "count_error",
    "false_volume", "missed_volume",
]  # fmt: skip
_COUNTING: tuple[LesionScore, ...] = ("lesion_f1", "lesion_precision", "lesion_recall")


class LesionRule(Contract):
    """A lesion is a connected component of one structure or region."""

    neighbours: Literal[6, 18, 26] = 26
    """How many voxels around a voxel are connected to it."""
    neighbours_2d: Literal[4, 8] = 8
    matching: Literal["one-to-one", "many-to-many"] = "many-to-many"
    min_iou: float = Field(0.0, ge=0, le=1)
    """The least intersection over union of a match. At 0, one shared voxel is enough."""
    dilation: int = Field(0, ge=0, le=MOST_DILATION)
    """How often the truth is dilated, with 18 neighbours. What joins is one lesion, and what touches that matches."""
    min_volume_mm3: NonNegativeFloat = 0.0
    """True lesions of at most this volume are not scored, and a prediction that matches one is not false."""
    penalty_hd95: PositiveFloat | None = None
    """The HD95 of a missed or a false lesion. Unless given, the image's diagonal."""
    empty: Literal["perfect", "skip"] = "perfect"
    """What a structure with no lesion in either map gets: the best scores, or none."""
    scores: tuple[LesionScore, ...] = Field(
        (*_COUNTING, "lesion_dice", "lesion_hd95", "count_error", "false_volume", "missed_volume"), min_length=1
    )

    @property
    def name(self) -> str:
        """The preset that it equals, or `custom`."""
        return next((name for name in PRESETS if self == preset(name)), "custom")

    @property
    def in_words(self) -> str:
        """For a board, since each rule gives another "lesion F1"."""
        overlap = f"an IoU of at least {self.min_iou:g}" if self.min_iou else "one shared voxel"
        parts = [f"{self.neighbours} neighbours ({self.neighbours_2d} in 2D)"]
        if self.dilation:
            parts.append(f"ground truth dilated by {self.dilation} voxel{'s' * (self.dilation > 1)}")
        parts.append(f"{self.matching} matching by {overlap}")
        if self.min_volume_mm3:
            parts.append(f"true lesions of at most {self.min_volume_mm3:g} mm³ left out")
        if "lesion_hd95" in self.scores:
            penalty = f"{self.penalty_hd95:g}" if self.penalty_hd95 else "the image's diagonal"
            parts.append(f"HD95 of {penalty} for a missed or false lesion")
        if self.empty == "skip":
            parts.append("cases with no lesion in either map left out")
        return f"{self.name}: {', '.join(parts)}"

    @model_validator(mode="after")
    def _hold_together(self) -> Self:
        if self.dilation and (self.min_iou or self.matching == "one-to-one"):
            raise ValueError('"dilation" matches whatever touches: it needs "many-to-many" and no "min_iou".')
        if "panoptic_quality" in self.scores and self.matching != "one-to-one":
            raise ValueError('"panoptic_quality" needs "matching": "one-to-one".')
        if len(set(self.scores)) < len(self.scores):
            raise ValueError('"scores" names one score twice.')
        return self


_PANOPTIC = {"neighbours_2d": 4, "matching": "one-to-one", "min_iou": 0.5}
_BRATS = {"penalty_hd95": 374, "scores": ("lesion_dice", "lesion_hd95", *_COUNTING)}
PRESETS: dict[str, dict[str, Any]] = {
    "panoptica": _PANOPTIC | {"empty": "skip", "scores": (*_COUNTING, "panoptic_quality")},
    "isles-2022": {"scores": (*_COUNTING, "count_error")},
    "isles-2024": _PANOPTIC | {"scores": (*_COUNTING, "count_error")},
    "autopet": {"neighbours": 18, "scores": ("false_volume", "missed_volume")},
    "brats-2023-glioma": _BRATS | {"dilation": 3, "min_volume_mm3": 50},
    "brats-2023-meningioma": _BRATS | {"dilation": 1, "min_volume_mm3": 50},
    "brats-2023-metastases": _BRATS | {"dilation": 1, "min_volume_mm3": 2},
}


def preset(name: str) -> LesionRule:
    return LesionRule(**_parameters(name))


def _parameters(given: Any) -> Any:
    """Of a preset's name, or of `{"preset": NAME, ...}`, whose other keys change that preset."""
    if isinstance(given, dict) and isinstance(given.get("preset"), str):
        return _parameters(given["preset"]) | {key: value for key, value in given.items() if key != "preset"}
    if not isinstance(given, str):
        return given
    name = "-".join(given.casefold().replace("_", " ").split())
    if name not in PRESETS:
        raise ValueError(f'"{given}" is no lesion rule.{suggest(name, PRESETS)} The presets are {", ".join(PRESETS)}.')
    return PRESETS[name]


Lesions = Annotated[LesionRule, BeforeValidator(_parameters, json_schema_input_type=str | dict[str, Any])]
"""A preset's name, or a rule's parameters."""
