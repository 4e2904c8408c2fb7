"""Turns an organiser's folder of cases, for their own sockets, into a case set."""

import hashlib
import re
from collections import defaultdict
from pathlib import Path

from pydantic_core import to_json

from fidopt.contracts.acceptance import AcceptItem, AcceptRequest
from fidopt.contracts.case_sets import CASE_SET_FILE, CaseEntry, CaseSet
from fidopt.contracts.documents import write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import link_or_copy
from fidopt.contracts.interfaces import Interface, Socket
from fidopt.contracts.runs import Failure
from fidopt.contracts.versions import interface_for_checksum
from fidopt.pipeline.accept import run_accept
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import checksum_of, files_under, output_files, visible_entries
from fidopt.pipeline.prediction_files import unpack_zip
from fidopt.sandbox.base import Cancelled, Sandbox

_IMAGE_SUFFIX = re.compile(r"\.(mha|mhd|nii|nii\.gz|nrrd|tiff?|png|jpe?g)$", re.IGNORECASE)
_DATA_SUFFIXES = (".raw", ".zraw")
_LAYOUTS = (
    "Lay them out as <case>/<slug>.<extension>, as <case>/<relative_path>, as <slug>/<case>.<extension>, "
    "or with a single input as <case>.<extension>."
)

Found = dict[str, dict[Socket, list[Path]]]
"""For each case and socket, the files that could be its value."""


def import_cases(
    sandbox: Sandbox,
    source: Path,
    interface: Interface,
    folder: Path,
    scratch: Path,
    *,
    cancelled: Cancelled | None = None,
) -> Cases:
    """`source` is a folder or a ZIP archive. Its images are read only in the sandbox, which drops their header text."""
    if source.is_file():
        unpack_zip(source, scratch / "unpacked", unwrap=False)
        source = scratch / "unpacked"
    files = _one_file_each(_find_cases(source, interface), interface)
    reversed_interface = Interface(inputs=interface.inputs, outputs=interface.inputs)
    items = tuple(AcceptItem(folder=str(number)) for number in range(len(files)))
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
        stored = {
            socket.slug: output_files(reversed_interface, socket, folder / item.folder)[0] for socket in files[case_id]
        }
        paths = {slug: file.relative_to(folder).as_posix() for slug, file in stored.items()}
        entries.append(CaseEntry(id=case_id, patient=case_id, inputs=paths, names=names[case_id]))
    case_set = CaseSet(interface=interface, checksum=checksum_of(folder, files_under(folder)), cases=tuple(entries))
    content = case_set.model_dump(mode="json") | {"interface": interface_for_checksum(interface)}
    case_set = case_set.model_copy(update={"checksum": hashlib.sha256(to_json(content)).hexdigest()})
    write_document(folder / CASE_SET_FILE, case_set)
    return Cases(folder, case_set)


def _find_cases(source: Path, interface: Interface) -> Found:
    entries = visible_entries(source)
    folders = [entry for entry in entries if entry.is_dir()]
    sockets = {socket.slug: socket for socket in interface.inputs}
    if folders and all(folder.name.casefold() in sockets for folder in folders):
        return _by_file_name({sockets[folder.name.casefold()]: folder for folder in folders})
    if len(sockets) == 1 and (found := _by_file_name({interface.inputs[0]: source})):
        return found
    found = {
        folder.name: {socket: _in_case(folder, socket, interface) for socket in interface.inputs} for folder in folders
    }
    is_wrapper = len(folders) == 1 and not folders[0].is_symlink()
    if is_wrapper and not all(
        len(files) == 1 for socket, files in found[folders[0].name].items() if not socket.optional
    ):
        return _find_cases(folders[0], interface) or found
    return found


def _by_file_name(folders: dict[Socket, Path]) -> Found:
    found: Found = defaultdict(lambda: defaultdict(list))
    for socket, folder in folders.items():
        for file in _suitable(folder, socket):
            found[_stem(file)][socket].append(file)
    return dict(found)


def _in_case(case: Path, socket: Socket, interface: Interface) -> list[Path]:
    path = case / socket.relative_path
    if path.is_file():
        return [path]
    lying = _suitable(case, socket)
    named = [file for file in lying if _stem(file).casefold() == socket.slug]
    placed = _suitable(path, socket) if socket.is_folder else []
    is_only_of_its_kind = [other for other in interface.inputs if _suitable(case, other) == lying] == [socket]
    return named or placed or _suitable(case / socket.slug, socket) or (lying if is_only_of_its_kind else [])


def _suitable(folder: Path, socket: Socket) -> list[Path]:
    files = [file for file in visible_entries(folder) if file.is_file()] if folder.is_dir() else []
    if socket.is_image:
        return [file for file in files if _IMAGE_SUFFIX.search(file.name)]
    return [file for file in files if file.suffix.casefold() == Path(socket.relative_path).suffix.casefold()]


def _stem(file: Path) -> str:
    return _IMAGE_SUFFIX.sub("", file.name) if _IMAGE_SUFFIX.search(file.name) else file.stem


def _one_file_each(found: Found, interface: Interface) -> dict[str, dict[Socket, Path]]:
    problems = [] if found else ["No case was found."]
    for case_id, inputs in found.items():
        for socket in interface.inputs:
            files = inputs.get(socket, [])
            if len(files) > 1:
                problems.append(
                    f"{case_id} has several files for {socket.slug}: {', '.join(file.name for file in files[:5])}."
                )
            elif not files and not socket.optional:
                problems.append(f"{case_id} has no file for {socket.slug}.")
    if problems:
        raise Refusal.listing(f"The cases do not fit the input sockets. {_LAYOUTS}", problems)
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
