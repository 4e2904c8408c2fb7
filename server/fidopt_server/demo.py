"""The demo: a challenge of three phases on simulated variations of real brain templates."""

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import platformdirs
from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import CaseSource, ChallengeSettings, Page, PhaseSettings, Resources
from fidopt.contracts.documents import read_data, write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Task
from fidopt.corpus.demo import build_demo
from fidopt.sandbox.choice import choose_sandbox
from fidopt_server.accounts.accounts import account_named, ensure_first_admin, password_matches
from fidopt_server.challenges.applying import apply_challenge
from fidopt_server.challenges.baselines import current_baselines
from fidopt_server.challenges.queries import find_challenge, phases_of
from fidopt_server.database.tables import Challenge, State
from fidopt_server.queue.workers import live_workers
from fidopt_server.site import Site, open_site
from fidopt_server.web.app import address_of, listen, serve
from fidopt_server.work.fitness import STARTING
from fidopt_server.work.server import only_server
from fidopt_server.work.supervisor import running_workers

DEMO = "demo"
COMPLETE = "The boards are complete."

_PHASES = {
    Task.REGISTRATION: ("Brain MR registration", ("identity", "demons")),
    Task.SEGMENTATION: ("Brain tissue segmentation", ("empty", "tissue_otsu", "tissue_em")),
    Task.SYNTHESIS: ("T1 to T2 synthesis", ("constant", "t1_to_t2")),
}
_ABOUT = """\
The anatomy is real: it is that of the MNI152 2009 brain templates of the McConnell Brain Imaging Centre. The variation
between the cases is simulated, with seeded warps, bias fields and noise. The scores show how fidopt works; they say
nothing of how a method does on patients.

To add an entry of your own, make a token on your account page, set `FIDOPT_TOKEN` and `FIDOPT_URL`, and run:

    fidopt new my-algorithm --task registration
    docker build --tag my-algorithm my-algorithm
    fidopt submit my-algorithm demo/registration --image my-algorithm
"""

_SLOTS = 2
_MEMORY_GB = 6


def _is_loaded(session: Session) -> bool:
    return session.scalar(select(Challenge.id).filter_by(slug=DEMO)) is not None


def load_demo(site: Site, progress: Callable[[str], None]) -> None:
    """Builds the corpus if it is missing. A challenge that is there already keeps the changes made to it."""
    datasets = build_demo(progress)
    with site.reading() as session:
        if _is_loaded(session):
            return
    phases = [
        PhaseSettings(
            slug=task.value,
            title=title,
            accepts="both",
            cases=CaseSource(dataset=datasets[task], release_development=True),
            resources=Resources(seconds=300, memory_gb=2),
            baselines=baselines,
        )
        for task, (title, baselines) in _PHASES.items()
    ]
    settings = ChallengeSettings(
        slug=DEMO,
        title="Demo",
        summary="Three tasks on brain MR. The anatomy is real, and the variation between the cases is simulated.",
        pages=(Page(slug="about", title="About the demo", markdown=_ABOUT),),
        phases=tuple(phases),
    )
    apply_challenge(site, None, settings)


def _wait_for_baselines(site: Site, progress: Callable[[str], None], stop: threading.Event) -> None:
    said: set[str] = set()
    while not stop.wait(0.5):
        with site.reading() as session:
            steps = list(_unfinished_steps(session))
            paused = [worker.paused for worker in live_workers(session) if worker.paused not in (None, STARTING)]
        if not steps:
            return
        if paused:
            raise Refusal(f"The baselines cannot run. {paused[0]}")
        for step in steps:
            if step and step not in said:
                said.add(step)
                progress(step)


def _has_baselines(site: Site) -> bool:
    with site.reading() as session:
        for phase in phases_of(session, find_challenge(session, DEMO).id):
            ended = {name for name, entry in current_baselines(session, phase).items() if entry.state.is_final}
            if not phase.frozen_at and ended != set(phase.settings.baselines):
                return False
    return True


def _unfinished_steps(session: Session) -> Iterator[str]:
    """A sentence for each that is under way, and an empty one for each that waits."""
    for phase in phases_of(session, find_challenge(session, DEMO).id):
        baselines = current_baselines(session, phase)
        if not phase.settled or (phase.is_open and baselines.keys() != set(phase.settings.baselines)):
            yield f"{phase.target}: preparing the phase."
        for name, submission in baselines.items():
            if not submission.state.is_final:
                yield "" if submission.state is State.QUEUED else f"{phase.target}: {submission.state} {name}."


@dataclass
class _Preparation:
    """Fills the demo while the site is served, and then keeps its workers."""

    site: Site
    progress: Callable[[str], None]
    stop: threading.Event = field(default_factory=threading.Event)
    has_workers: bool = False
    error: Exception | None = None

    def run(self) -> None:
        try:
            self._run()
        except Exception as error:
            self.error = error
            self.stop.set()

    def _run(self) -> None:
        build_demo(self.progress)
        # Before the challenge is written, since only a write ends the life of a cached home page.
        self.site.is_building_demo = False
        load_demo(self.site, self.progress)
        self.has_workers = True
        workers = partial(running_workers, slots=_SLOTS, memory_gb=_MEMORY_GB, quiet=True)
        if not self.stop.is_set() and not _has_baselines(self.site):
            # The baselines are our own code, and a first image would take minutes to build.
            with workers(runtime=choose_sandbox().runtime if os.environ.get("FIDOPT_RUNTIME") else "process"):
                _wait_for_baselines(self.site, self.progress, self.stop)
        if not self.stop.is_set():
            with workers():
                print(COMPLETE, flush=True)
                self.stop.wait()


def run_demo(host: str, port: int, progress: Callable[[str], None]) -> None:
    # A variable, because the worker processes read it too.
    os.environ.setdefault("FIDOPT_SERVER", str(platformdirs.user_data_path("fidopt") / "demo"))
    listener = listen(host, port)
    site = open_site()
    with only_server(site):
        with site.reading() as session:
            site.is_building_demo = not _is_loaded(session)
        print(f"{_sign_in(site)}\nThe leaderboards are at {address_of(site, listener)}. Ctrl-C stops.", flush=True)
        preparation = _Preparation(site, progress)
        # A daemon, so that Ctrl-C need not wait for a dataset.
        thread = threading.Thread(target=preparation.run, daemon=True)
        thread.start()
        try:
            serve(site, listener, preparation.stop)
        finally:
            preparation.stop.set()
            if preparation.has_workers:
                thread.join()
    if preparation.error:
        raise preparation.error


def _sign_in(site: Site) -> str:
    """Unlike a real site, the demo keeps the password that it made, to print it on every start."""
    kept = site.settings.folder / "demo-sign-in.json"
    if made := ensure_first_admin(site):
        write_document(kept, made)
        kept.chmod(0o600)
    if kept.exists():
        name, password = read_data(kept)
        with site.reading() as session:
            account = account_named(session, name)
        if account and password_matches(password, account.password_hash):
            return f"Sign in as {name} with the password {password}"
    return "Sign in with the password that you chose."
