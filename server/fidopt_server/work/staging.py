"""Stages a submission's next case while one runs, so that a GPU does not wait for the disk."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from fidopt.sandbox.trees import remove_tree


class StagedAhead:
    """It holds one case. That is a guess: another worker may take the case, and then the work is thrown away."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._thread = folder, ThreadPoolExecutor(1)
        self._held: tuple[Hashable, Future[None]] | None = None

    def start(self, key: Hashable, stage: Callable[[Path], None]) -> None:
        self.drop()
        self._held = key, self._thread.submit(stage, self._folder)

    def wait(self) -> None:
        """Before the files that it reads may be evicted."""
        if self._held:
            self._held[1].exception()

    def take(self, key: Hashable, target: Path) -> bool:
        """Moves the case to `target` if it is the one that was staged."""
        is_there = self._held is not None and self._held[0] == key and self._held[1].exception() is None
        if is_there:
            target.parent.mkdir(parents=True, exist_ok=True)
            self._folder.rename(target)
        self.drop()
        return is_there

    def drop(self) -> None:
        self.wait()
        self._held = None
        remove_tree(self._folder)
