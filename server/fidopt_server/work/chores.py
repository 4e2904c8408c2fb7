"""Work that the server repeats in the background, each piece on a thread of its own."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from fidopt_server.site import Site

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chore:
    do: Callable[[Site], object]
    every_seconds: float


def _repeat(site: Site, chore: Chore, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            chore.do(site)
        except Exception:
            log.exception("A chore failed and will be tried again", extra={"chore": chore.do.__name__})
            stop.wait(2)
        stop.wait(chore.every_seconds)


@contextmanager
def doing_chores(site: Site, chores: Sequence[Chore]) -> Iterator[None]:
    stop = threading.Event()
    threads = [threading.Thread(target=_repeat, args=(site, chore, stop), daemon=True) for chore in chores]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(timeout=2)
