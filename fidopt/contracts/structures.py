"""`datasets/structures.json`: the names of anatomical structures, by which a method's labels meet a dataset's."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Literal

from fidopt.contracts.documents import Contract, read_document
from fidopt.contracts.locations import search_path
from fidopt.contracts.text import several

STRUCTURES_FILE = "structures.json"
_SIDES = ("left", "right")
_MOST_COMPARED = 200


@lru_cache(4096)
def _folded(name: str) -> str:
    """What is left of a name without its letter case, its separators and the place of its side."""
    words = re.split(r"[\s_-]+", name.casefold())
    return "".join(sorted(words, key=lambda word: word in _SIDES))


class Structures(Contract):
    format: Literal[1] = 1
    about: str = ""
    names: tuple[str, ...] = ()
    aliases: dict[str, str] = {}
    """Other spellings of a structure's name."""
    merges: dict[str, tuple[str, ...]] = {}
    """Structures that are the union of others."""

    @cached_property
    def _spellings(self) -> dict[str, str]:
        known = {_folded(name): name for name in (*self.names, *self.merges, *self.aliases.values())}
        return known | {_folded(alias): name for alias, name in self.aliases.items()}

    def canonical(self, name: str) -> str:
        """Our spelling of a name, or the name itself if it is unknown."""
        return self._spellings.get(_folded(name), name)

    def key(self, name: str) -> str:
        """Equal for all spellings of one structure, known or not."""
        return _folded(self.canonical(name))

    def match(self, method_names: Iterable[str], truth_names: Iterable[str]) -> dict[str, str]:
        """For each of a method's names that counts, the truth's structure: itself, else the smallest that holds it."""
        truth = {self.key(name): name for name in truth_names}
        largest_first = sorted(truth.values(), key=lambda name: -len(self._parts(name)))
        owners = {part: name for name in largest_first for part in self._parts(name)} | truth
        return {name: owners[self.key(name)] for name in method_names if self.key(name) in owners}

    def producible(self, method_names: Iterable[str], truth_names: Iterable[str]) -> set[str]:
        """The truth's structures of which a method with these names writes at least a part."""
        return set(self.match(method_names, truth_names).values())

    def unmatched(self, method_names: Iterable[str], truth_names: Iterable[str]) -> str | None:
        """Says that a terminology shares no name with the dataset, or which of its names seem to be misspelt."""
        written, truth = list(dict.fromkeys(method_names)), list(truth_names)
        matches = self.match(written, truth)
        lacking = {_folded(name): name for name in truth if name not in matches.values()}
        strays = [name for name in written if name not in matches][:_MOST_COMPARED] if lacking else []
        # Beside names that do match, a known structure is another one and no misspelling.
        strays = [name for name in strays if not (matches and _folded(name) in self._spellings)]
        nearest = {name: get_close_matches(_folded(name), lacking, 1, 0.8 if matches else 0.5) for name in strays}
        guesses = several([f'"{name}" for "{lacking[near[0]]}"' for name, near in nearest.items() if near], 10)
        if written and not matches:
            return (
                f"None of its names ({several(written, 10)}) is one of the dataset's ({several(truth, 10)}). "
                f"{f'The nearest are {guesses}. ' * bool(guesses)}Use the dataset's in terminology.json."
            )
        return f"Some names in terminology.json match no structure. Did it mean {guesses}?" if guesses else None

    def _parts(self, name: str) -> set[str]:
        """The keys of a merge's parts, and of their parts."""
        found: set[str] = set()
        waiting = [name]
        while waiting:
            parts = [part for part in self.merges.get(self.canonical(waiting.pop()), ()) if self.key(part) not in found]
            found.update(map(self.key, parts))
            waiting += parts
        return found


def load_structures() -> Structures:
    """The shipped names, with those of `datasets/structures.json` in the current folder added."""
    paths = [folder / STRUCTURES_FILE for folder in reversed(search_path("datasets"))]
    layers = [read_document(Structures, path) for path in paths if path.is_file()]
    return Structures(
        names=tuple(dict.fromkeys(name for layer in layers for name in layer.names)),
        aliases={alias: name for layer in layers for alias, name in layer.aliases.items()},
        merges={name: parts for layer in layers for name, parts in layer.merges.items()},
    )
