"""Work that the server or a worker repeats in the background, each piece on a thread of its own."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from fidopt_server.site import Site

_WATCH_SECONDS = 0.1
_UNCHANGED_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chore:
    do: Callable[[Site], object]
    every_seconds: float
    after_changes: bool = False
    """It has nothing new to do until the database changes, so an idle site is spared its queries."""
    changed: threading.Event = field(default_factory=threading.Event, init=False)


def _repeat(site: Site, chore: Chore, stop: threading.Event) -> None:
    while not stop.is_set():
        chore.changed.clear()
        try:
            chore.do(site)
        except Exception:
            log.exception("A chore failed and will be tried again", extra={"chore": chore.do.__name__})
            chore.changed.set()
            stop.wait(2)
        if not stop.wait(chore.every_seconds) and chore.after_changes:
            chore.changed.wait(_UNCHANGED_SECONDS)


def _watch(site: Site, chores: Sequence[Chore], stop: threading.Event) -> None:
    seen, stopped = None, False
    while not stopped:
        stopped = stop.wait(_WATCH_SECONDS)
        version = None if stopped else site.changes.version()
        if version is None or version != seen:
            for chore in chores:
                chore.changed.set()
        seen = version


@contextmanager
def doing_chores(site: Site, chores: Sequence[Chore]) -> Iterator[None]:
    stop = threading.Event()
    threads = [threading.Thread(target=_repeat, args=(site, chore, stop), daemon=True) for chore in chores]
    if waiting := [chore for chore in chores if chore.after_changes]:
        threads.append(threading.Thread(target=_watch, args=(site, waiting, stop), daemon=True))
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(timeout=2)
