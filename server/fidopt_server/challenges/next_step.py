"""Decides what a phase does next, from plain facts. `work/phases.py` gathers them and takes the steps."""

from dataclasses import dataclass
from enum import Enum, auto

from fidopt_server.database.tables import EditionState


@dataclass(frozen=True)
class Hindrance:
    text: str
    passing: bool = False
    """The server is working on it. Otherwise an organiser must act."""


@dataclass(frozen=True)
class Parts:
    """What an organiser chooses of an edition."""

    case_set_id: str | None
    evaluator_upload_id: str | None = None
    truth_upload_id: str | None = None


@dataclass(frozen=True)
class EditionFacts:
    parts: Parts
    sample: str | None = None
    state: EditionState = EditionState.READY
    is_outdated: bool = False
    """Our scorer has been corrected for its cases."""
    corrects_live: bool = False
    """It repeats the board's edition with a corrected scorer."""
    rescoring_queued: bool = True
    rescoring_left: int = 0
    hindrances: tuple[Hindrance, ...] = ()

    @property
    def is_rescored(self) -> bool:
        return self.state is EditionState.READY and self.rescoring_queued and not self.rescoring_left


@dataclass(frozen=True)
class PhaseFacts:
    wanted: Parts
    """What the settings ask for. It is incomplete while anything is `missing`."""
    sample: str | None = None
    missing: tuple[Hindrance, ...] = ()
    live: EditionFacts | None = None
    """The edition that the board shows."""
    coming: EditionFacts | None = None
    """The one that is being checked, rescored or previewed."""
    is_frozen: bool = False
    asks_organiser: bool = False
    """The phase has entries whose ranks could change, and an organiser to decide. The benchmark has none."""
    should_open: bool = True
    is_open: bool = False
    lacks_gpu: bool = False


class Step(Enum):
    CREATE = auto()
    """Make the edition that the settings ask for, and start its checks."""
    CORRECT = auto()
    """Repeat the live edition with the corrected scorer."""
    TRY_SAMPLE = auto()
    """Check the coming edition, or else the live one, with a new sample submission."""
    SWITCH = auto()
    DROP_COMING = auto()


def next_step(phase: PhaseFacts) -> Step | None:
    """None when the phase can only wait, or has nothing left to do."""
    live, coming = phase.live, phase.coming
    if live and live.is_outdated and not phase.is_frozen:
        # The old scorer is gone, so nobody is asked, and a change of the organiser's waits its turn.
        if not (coming and coming.corrects_live and not coming.is_outdated):
            return Step.CORRECT
        return Step.SWITCH if coming.is_rescored else None
    if phase.is_frozen or phase.missing:
        return Step.DROP_COMING if coming else None
    if live and live.parts == phase.wanted:
        return Step.DROP_COMING if coming else _sample_step(phase, live)
    if coming is None or coming.parts != phase.wanted or coming.is_outdated:
        return Step.CREATE
    if live is None:
        switches = coming.state is EditionState.READY
    else:
        switches = coming.is_rescored and not coming.hindrances and not phase.asks_organiser
    return _sample_step(phase, coming) or (Step.SWITCH if switches else None)


def _sample_step(phase: PhaseFacts, edition: EditionFacts) -> Step | None:
    return Step.TRY_SAMPLE if edition.sample != phase.sample and edition.state is not EditionState.CHECKING else None


@dataclass(frozen=True)
class Outcome:
    can_score: bool
    is_open: bool
    is_settled: bool
    """Nothing more happens until a person, the corpus or an upgrade changes something."""


def outcome_of(phase: PhaseFacts) -> Outcome:
    """Where a phase stands once `next_step` has no step for it."""
    live, coming = phase.live, phase.coming
    hindrances = live.hindrances if live else ()
    can_score = live is not None and not (phase.lacks_gpu or phase.is_frozen or hindrances)
    # A new sample for the edition in use is no reason to close.
    stays_open = phase.is_open and bool(hindrances) and all(each.passing for each in hindrances)
    is_busy = (
        phase.lacks_gpu
        or any(each.passing for each in (*phase.missing, *hindrances))
        or (live is not None and live.state is EditionState.READY and not (live.rescoring_queued or phase.is_frozen))
        or (coming is not None and coming.state is not EditionState.FAILED and not coming.is_rescored)
    )
    return Outcome(can_score, phase.should_open and (can_score or stays_open), not is_busy)
