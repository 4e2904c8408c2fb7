"""A case set on disk: the source of every input, and the truth of our evaluator."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fidopt.contracts.case_sets import CASE_SET_FILE, CaseEntry, CaseSet
from fidopt.contracts.documents import read_document, suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import EVALUATION_FILE, Evaluation
from fidopt.contracts.interfaces import Interface, Socket
from fidopt.tasks.base import KnownCase


@dataclass(frozen=True)
class Cases:
    folder: Path
    case_set: CaseSet

    @property
    def interface(self) -> Interface:
        return self.case_set.interface

    def interface_of(self, case_id: str) -> Interface:
        """Of a phase's several interfaces, this case's."""
        return self.interface.for_inputs(self.entry(case_id).inputs)

    @property
    def ids(self) -> list[str]:
        return list(self._entries)

    @cached_property
    def evaluation(self) -> Evaluation:
        """Only the built-in tasks have one."""
        return read_document(Evaluation, self.folder / EVALUATION_FILE)

    def entry(self, case_id: str) -> CaseEntry:
        if case_id not in self._entries:
            raise Refusal(f'There is no case "{case_id}".{suggest(case_id, self._entries)}')
        return self._entries[case_id]

    def inputs(self, case_id: str) -> list[tuple[Socket, Path]]:
        files = self.entry(case_id).inputs
        return [(socket, self.folder / files[socket.slug]) for socket in self.interface.inputs if socket.slug in files]

    def files(self, case_id: str) -> dict[str, Path]:
        """Every file of a built-in task's case by its role, the truth included."""
        return {role: self.folder / file for role, file in self._files[case_id].items()}

    def known(self, case_id: str) -> KnownCase:
        assert self.case_set.description
        return KnownCase(case_id, self.case_set.description, self.evaluation, self.files(case_id))

    @cached_property
    def _entries(self) -> dict[str, CaseEntry]:
        return {entry.id: entry for entry in self.case_set.cases}

    @cached_property
    def _files(self) -> dict[str, dict[str, str]]:
        return {case.id: case.files for case in self.evaluation.cases}


def open_cases(folder: Path) -> Cases:
    return Cases(folder, read_document(CaseSet, folder / CASE_SET_FILE))
