"""Turns an organiser's folder of cases, for their own sockets, into a case set."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pydantic_core import to_json

from fidopt.contracts.acceptance import AcceptItem, AcceptRequest
from fidopt.contracts.case_sets import CASE_SET_FILE, CaseEntry, CaseSet
from fidopt.contracts.documents import write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import link_or_copy
from fidopt.contracts.interfaces import Interface, Socket, image_ending
from fidopt.contracts.runs import Failure
from fidopt.contracts.versions import interface_for_checksum
from fidopt.pipeline.accept import run_accept
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import checksum_of, files_under, output_files, visible_entries
from fidopt.pipeline.prediction_files import unpack_zip
from fidopt.sandbox.base import Cancelled, Sandbox

_DATA_SUFFIXES = (".raw", ".zraw")
_LAYOUTS = (
    "Lay them out as <case>/<slug>.<extension>, as <case>/<relative_path>, as <slug>/<case>.<extension>, "
    "or with a single input as <case>.<extension>."
)

Found = dict[str, dict[Socket, list[Path]]]
"""For each case and socket, the files that could be its value."""
Choices = list[Sequence[Socket]]
"""The sets of sockets that a case may have."""


def import_cases(
    sandbox: Sandbox,
    source: Path,
    interface: Interface,
    folder: Path,
    scratch: Path,
    *,
    outputs_of: Cases | None = None,
    cancelled: Cancelled | None = None,
) -> Cases:
    """`source` is a folder or a ZIP archive. Its images are read only in the sandbox, which drops their header text.

    With `outputs_of`, the files are an algorithm's outputs for those cases.
    """

    def choices(case_id: str) -> Choices:
        if outputs_of is None:
            return [each.inputs for each in interface.alternatives or [interface]]
        if case_id in outputs_of.ids:
            return [outputs_of.interface_of(case_id).outputs]
        return [each.outputs for each in outputs_of.interface.alternatives or [outputs_of.interface]]

    if source.is_file():
        unpack_zip(source, scratch / "unpacked", unwrap=False)
        source = scratch / "unpacked"
    files = _one_file_each(_find_cases(source, interface, choices), choices)
    reversed_interface = Interface(inputs=interface.inputs, outputs=interface.inputs)
    items = tuple(
        AcceptItem(folder=str(number), outputs=tuple(sockets if outputs_of else map(_allowing_nan, sockets)))
        for number, sockets in enumerate(files.values())
    )
    for item, inputs in zip(items, files.values(), strict=True):
        _lay_out(inputs, scratch / "accept" / "input" / item.folder)
    request = AcceptRequest(interface=reversed_interface, items=items)
    results = dict(zip(files, run_accept(sandbox, request, scratch / "accept", cancelled), strict=True))
    if problems := [
        f"{case_id}: {result.detail}" for case_id, result in results.items() if isinstance(result, Failure)
    ]:
        raise Refusal.listing("Some cases cannot be read:", problems)
    names, entries = _names(files, interface), []
    for case_id, item in zip(files, items, strict=True):
        link_or_copy(scratch / "accept" / "output" / item.folder, folder / item.folder)
        stored = {socket.slug: _value_in(reversed_interface, socket, folder / item.folder) for socket in files[case_id]}
        paths = {slug: file.relative_to(folder).as_posix() for slug, file in stored.items()}
        entries.append(CaseEntry(id=case_id, patient=case_id, inputs=paths, names=names[case_id]))
    case_set = CaseSet(interface=interface, checksum=checksum_of(folder, files_under(folder)), cases=tuple(entries))
    content = case_set.model_dump(mode="json") | {"interface": interface_for_checksum(interface)}
    case_set = case_set.model_copy(update={"checksum": hashlib.sha256(to_json(content)).hexdigest()})
    write_document(folder / CASE_SET_FILE, case_set)
    return Cases(folder, case_set)


def _allowing_nan(socket: Socket) -> Socket:
    return socket.model_copy(update={"allow_nan": socket.kind in ("image", "field")})


def _value_in(interface: Interface, socket: Socket, folder: Path) -> Path:
    return folder / socket.relative_path if socket.kind == "folder" else output_files(interface, socket, folder)[0]


def _find_cases(source: Path, interface: Interface, choices: Callable[[str], Choices]) -> Found:
    entries = visible_entries(source)
    folders = [entry for entry in entries if entry.is_dir()]
    sockets = {socket.slug: socket for socket in interface.inputs}
    if folders and all(folder.name.casefold() in sockets for folder in folders):
        return _by_file_name({sockets[folder.name.casefold()]: folder for folder in folders})
    only, *others = interface.inputs
    if not others and only.kind != "folder" and (found := _by_file_name({only: source})):
        return found
    found = {
        folder.name: {socket: _in_case(folder, socket, interface) for socket in interface.inputs} for folder in folders
    }
    is_wrapper = len(folders) == 1 and not folders[0].is_symlink()
    if is_wrapper and _misfits(folders[0].name, found[folders[0].name], choices(folders[0].name)):
        return _find_cases(folders[0], interface, choices) or found
    return found


def _by_file_name(folders: dict[Socket, Path]) -> Found:
    found: Found = defaultdict(lambda: defaultdict(list))
    for socket, folder in folders.items():
        for file in _suitable(folder, socket):
            found[_stem(file)][socket].append(file)
    return dict(found)


def _in_case(case: Path, socket: Socket, interface: Interface) -> list[Path]:
    path = case / socket.relative_path
    if socket.kind == "folder":
        return [each for each in (path, case / socket.slug) if each.is_dir()][:1]
    if path.is_file():
        return [path]
    lying = _suitable(case, socket)
    named = [file for file in lying if _stem(file).casefold() == socket.slug]
    placed = _suitable(path, socket) if socket.is_folder else []
    is_only_of_its_kind = [other for other in interface.inputs if _suitable(case, other) == lying] == [socket]
    return named or placed or _suitable(case / socket.slug, socket) or (lying if is_only_of_its_kind else [])


def _suitable(folder: Path, socket: Socket) -> list[Path]:
    entries = visible_entries(folder) if folder.is_dir() else []
    if socket.kind == "folder":
        return list(filter(Path.is_dir, entries))
    files = filter(Path.is_file, entries)
    if socket.is_image:
        return list(filter(image_ending, files))
    return [file for file in files if file.suffix.casefold() == Path(socket.relative_path).suffix.casefold()]


def _stem(file: Path) -> str:
    if file.is_dir():
        return file.name
    return file.name[: -len(ending)] if (ending := image_ending(file)) else file.stem


def _misfits(case_id: str, inputs: dict[Socket, list[Path]], choices: Choices) -> list[str]:
    given = {socket.slug: files for socket, files in inputs.items() if files}

    def problems(sockets: Sequence[Socket]) -> Iterator[str]:
        for socket in sockets:
            if len(files := given.get(socket.slug, [])) > 1:
                yield f"{case_id} has several files for {socket.slug}: {', '.join(file.name for file in files[:5])}."
            elif not files and not socket.optional:
                yield f"{case_id} has no {'folder' if socket.kind == 'folder' else 'file'} for {socket.slug}."
        for slug in sorted(given.keys() - {socket.slug for socket in sockets}):
            yield f"{case_id} has {slug}, which does not belong to the interface of its other files."

    return min((list(problems(sockets)) for sockets in choices), key=len)


def _one_file_each(found: Found, choices: Callable[[str], Choices]) -> dict[str, dict[Socket, Path]]:
    problems = [each for case_id, inputs in found.items() for each in _misfits(case_id, inputs, choices(case_id))]
    if problems or not found:
        heading = f"The cases do not fit the input sockets. {_LAYOUTS}"
        raise Refusal.listing(heading, problems or ["No case was found."])
    return {
        case_id: {socket: files[0] for socket, files in found[case_id].items() if files} for case_id in sorted(found)
    }


def _lay_out(inputs: dict[Socket, Path], item: Path) -> None:
    for socket, file in inputs.items():
        target = item / socket.relative_path
        link_or_copy(file, target / file.name if socket.is_folder else target)
        if file.suffix.casefold() == ".mhd":
            for data in filter(Path.is_file, map(file.with_suffix, _DATA_SUFFIXES)):
                link_or_copy(data, target / data.name)


def _names(files: dict[str, dict[Socket, Path]], interface: Interface) -> dict[str, dict[str, str]]:
    """What an evaluator knows each input by: its own name, or the case's where several cases share that name."""
    names: dict[str, dict[str, str]] = {case_id: {} for case_id in files}
    for socket in interface.inputs:
        given = {case_id: inputs[socket] for case_id, inputs in files.items() if socket in inputs}
        distinct = len({file.name for file in given.values()}) == len(given)
        for case_id, file in given.items():
            names[case_id][socket.slug] = file.name if distinct else case_id + file.name.removeprefix(_stem(file))
    return names
