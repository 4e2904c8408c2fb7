"""Shares the cores among cases, and among one case's blocks. Results come in order, so they are the same to the bit."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_FOR_ONE_CASE = 4
"""Each thread holds a block, and the memory's speed soon limits them."""
_own = threading.local()


def count_cores() -> int:
    """Those that this thread may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return getattr(_own, "cores", None) or max(1, int(os.environ.get("FIDOPT_THREADS") or cores))


def sharing_cores(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, initializer=setattr, initargs=(_own, "cores", max(1, count_cores() // threads)))


def in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on several threads. It runs only a little ahead of its reader, which bounds the memory."""
    if (threads := min(count_cores(), _MOST_FOR_ONE_CASE)) == 1:
        yield from map(work, items)
        return
    with sharing_cores(threads) as pool:
        begun: deque[Future[Result]] = deque()
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) > 2 * threads:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
