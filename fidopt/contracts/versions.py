"""What keeps stored results valid after an upgrade: the scorer's corrections, and checksums that ignore new keys."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from pydantic_core import to_json

if TYPE_CHECKING:
    from fidopt.contracts.case_sets import CaseSet
    from fidopt.contracts.datasets import Descriptor
    from fidopt.contracts.evaluation import Evaluation
    from fidopt.contracts.interfaces import Interface
    from fidopt.contracts.scoring import Scoring


@dataclass(frozen=True)
class Correction:
    """A change that gives some output another score. A new metric, task or setting is not one."""

    version: int
    """The scorer that brought it. The corrections of one release share a version."""
    what: str
    """A sentence for organisers and participants."""
    applies: Callable[["Evaluation"], bool]
    """Whether it can change a score of this dataset. Keep it narrow: a server rescores wherever it is true."""
    reading_only: bool = False
    """It changes how an output file is read, not how what was read is scored.

    Old and new rows may then share a board. A server keeps outputs only as it read them, so it rescores nothing.
    """


CORRECTIONS: tuple[Correction, ...] = (
    Correction(
        2,
        "Fields of NiftyReg and SPM are read in their own conventions. A field fails if it is FSL's or MRtrix's, is "
        "in another unit than the dataset, or leads far beyond the images.",
        lambda evaluation: evaluation.has("fixed"),
        reading_only=True,
    ),
    Correction(
        2,
        "Label ids that a scale factor moved off their whole numbers are restored. Without a terminology, the names "
        "that a label map or nnU-Net's dataset.json declares are used.",
        lambda evaluation: evaluation.has("labels"),
        reading_only=True,
    ),
    Correction(
        2,
        "A synthetic image with values a thousand times beyond the intensity range fails its case.",
        lambda evaluation: evaluation.has("target"),
        reading_only=True,
    ),
    Correction(
        2,
        "Without a mask, the padding outside a CT's field of view no longer makes air count as body.",
        lambda evaluation: (
            evaluation.has("target") and not evaluation.has("mask") and evaluation.modalities[-1] in ("ct", "cbct")
        ),
    ),
)

SCORER_VERSION = str(max((correction.version for correction in CORRECTIONS), default=1))


def is_later_scorer(version: str) -> bool:
    """Whether it belongs to a later release, whose corrections are unknown here."""
    return not version.isdecimal() or int(version) > int(SCORER_VERSION)


def corrections_since(version: str, evaluation: "Evaluation") -> list[Correction]:
    """Those that came after this scorer and can change the dataset's scores."""
    if is_later_scorer(version):
        return []
    return [each for each in CORRECTIONS if each.version > int(version) and each.applies(evaluation)]


def comparable_version(version: str, evaluation: "Evaluation") -> str:
    """The first scorer that scores the dataset as this one does. Results share a board only if they agree in it."""
    if is_later_scorer(version) or int(version) < 1:
        return version
    made = (each for each in CORRECTIONS if each.version <= int(version) and not each.reading_only)
    return str(max((each.version for each in made if each.applies(evaluation)), default=1))


def with_later_metrics(first: "Scoring", today: "Scoring") -> "Scoring":
    """A board's first columns, then the metrics that came since. Those are shown and decide no rank."""
    had = {column.key for column in first.columns}
    later = [
        column.model_copy(update={"exclude_from_ranking": True}) for column in today.columns if column.key not in had
    ]
    return first.model_copy(update={"extra_columns": (*first.extra_columns, *later)})


# The keys that fidopt 0.1 put into checksums, by their place in the document. Never add to these: a key that is not
# listed counts only when it differs from its default, so adding one to a model changes no stored checksum.
_DESCRIPTOR_KEYS = {
    "": "format title summary task modalities contrasts channels anatomy spdx licence use credit paper dimension unit "
    "large registration subjects aligned alignment resample source from other_labels truth patients exclude draw test "
    "development subsets",
    "source": "layout url about untried spacing landmarks landmark_order landmark_scale first_index",
    "source.layout": "fixed moving fixed_mask moving_mask fixed_labels moving_labels fixed_landmarks moving_landmarks "
    "fixed_ignore moving_ignore image mask labels ignore target",
    "from": "dataset images labels source target",
    "truth": "about quality labels unscored_labels labels_about tolerance_mm dynamic_range geometry formulas",
    "draw": "seed count held_out",
}
_SOCKET_KEYS = "slug kind relative_path optional"
_CASE_SET_KEYS = {
    "": "interface description large",
    "interface": "inputs outputs task",
    "interface.inputs": _SOCKET_KEYS,
    "interface.outputs": _SOCKET_KEYS,
    "interface.alternatives": "inputs outputs",
    "interface.alternatives.inputs": _SOCKET_KEYS,
    "interface.alternatives.outputs": _SOCKET_KEYS,
    "description": "format task modalities dimension channels registration variant settings",
}


def descriptor_for_checksum(descriptor: "Descriptor") -> dict[str, Any]:
    """Without the table and the groups: they decide no score, so correcting them imports and rescores nothing."""
    return _stable_dump(descriptor, _DESCRIPTOR_KEYS, exclude={"groups": True, "source": {"table"}})


def case_set_for_checksum(case_set: "CaseSet", *keys: str) -> str:
    """Some of `interface`, `description` and `large`, as JSON."""
    dump = _stable_dump(case_set, _CASE_SET_KEYS, include=set(keys))
    return to_json({key: dump[key] for key in keys}).decode()


def interface_for_checksum(interface: "Interface") -> dict[str, Any]:
    inside = (place for place in _CASE_SET_KEYS if place.startswith("interface"))
    return _stable_dump(interface, {place.partition(".")[2]: _CASE_SET_KEYS[place] for place in inside})


def _stable_dump(document: BaseModel, first_keys: Mapping[str, str], **options: Any) -> dict[str, Any]:
    def stable(whole: Any, changed: Any, place: str) -> Any:
        if place not in first_keys or whole is None:
            return whole
        if isinstance(whole, list):
            return [stable(*pair, place) for pair in zip(whole, changed or [None] * len(whole), strict=True)]
        changed = changed or {}
        keys = dict.fromkeys([*first_keys[place].split(), *changed])
        return {key: stable(whole.get(key), changed.get(key), f"{place}.{key}".lstrip(".")) for key in keys}

    dumps = (document.model_dump(mode="json", exclude_defaults=each, **options) for each in (False, True))
    return stable(next(dumps), next(dumps), "")
