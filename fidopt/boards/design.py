"""The facts under a board's "Design and versions": data, rules, penalties and versions."""

from importlib import metadata

from fidopt.boards.bootstrap import SAMPLES
from fidopt.boards.wording import counted, listed
from fidopt.contracts.boards import Board
from fidopt.contracts.datasets import Descriptor

_INTERVALS = f"95 % expanded percentile intervals, from {SAMPLES:,} bootstrap samples of the patients."
_MODALITY_NAMES = {"microct": "micro-CT", "xray": "X-ray", "us": "ultrasound"}
_ACRONYMS = ("ct", "cbct", "mr", "pet", "spect", "shg", "sar", "em")


def modalities_of(descriptor: Descriptor) -> str:
    names = [name.upper() if name in _ACRONYMS else _MODALITY_NAMES.get(name, name) for name in descriptor.modalities]
    names = [f"{name} {contrast.upper()}" for name, contrast in zip(names, descriptor.contrasts, strict=False)] or names
    return " to ".join(reversed(names) if "fixed" in descriptor.layout else names)


def dataset_facts(descriptor: Descriptor) -> dict[str, str]:
    """Only named fields: a descriptor also lists the hidden cases and their patients."""
    truth = descriptor.truth
    rigid = "rigid " * (descriptor.registration == "rigid")
    facts = {
        "Task": f"{descriptor.dimension}D {rigid}{descriptor.task}, {modalities_of(descriptor)}",
        "Channels": ", ".join(descriptor.channels).upper(),
        "Anatomy": descriptor.anatomy,
        "Truth": " ".join(filter(None, (truth.about, truth.labels_about))) or "Its source is not stated.",
        "Kind of truth": truth.quality,
        "Regions": "; ".join(
            f"{name}: {', '.join(truth.labels.get(each, str(each)) for each in ids)}"
            for name, ids in truth.regions.items()
        ),
        "Lesion rule": truth.lesions.in_words if truth.lesions else None,
        "Licence": ". ".join(filter(None, (descriptor.spdx, descriptor.licence))),
        "Credit": descriptor.credit,
        "Paper": descriptor.paper,
    }
    return {label: text for label, text in facts.items() if text}


def with_design(board: Board, descriptor: Descriptor | None, failed_case: str | None, facts: dict[str, str]) -> Board:
    """`failed_case` is what our evaluator scores for one. `facts` follow the dataset's and the board's own."""
    size = [counted(board.cases, "case")] if board.cases else []
    size += [counted(board.patients, "patient")] if board.patients else []
    machines = sorted({line.machine for line in (*board.ranked, *board.unranked) if line.machine and line.seconds})
    own = {
        "Test set": " of ".join(size),
        "Ranking": f"{board.rule} Ties share a place. Ranks use unrounded values.",
        "Intervals": _INTERVALS * bool(board.stability),
        "A failed case": f"Is scored as {failed_case}, and counts like any other." if failed_case else "",
        "Timed on": listed(machines),
    }
    every = (dataset_facts(descriptor) if descriptor else {}) | own | facts | {"fidopt": metadata.version("fidopt")}
    summary = board.summary or (descriptor and descriptor.summary) or ""
    return board.model_copy(update={"summary": summary, "facts": {key: text for key, text in every.items() if text}})


def set_apart(board: Board, why: str) -> Board:
    """The first note of an unofficial board says why it is."""
    return board.model_copy(update={"official": False, "notes": (why, *board.notes)})


def apart_if_not_open(board: Board, descriptor: Descriptor | None) -> Board:
    reason = descriptor and descriptor.apart_reason
    return set_apart(board, f"This dataset is not part of the official leaderboards: {reason}.") if reason else board
