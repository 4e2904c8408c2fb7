"""Puts a socket's value where a container finds it, as grand-challenge.org lays it out."""

import shutil
from pathlib import Path

from fidopt.contracts.files import link_or_copy
from fidopt.contracts.interfaces import Interface, Socket, image_ending
from fidopt.contracts.jobs import SocketValue, new_pk
from fidopt.pipeline.files import files_under, output_files, read_json_value


def stage_own_input(socket: Socket, source: Path, input_folder: Path) -> SocketValue:
    """For an algorithm. An image lost its header text when it was imported, unless its socket is `unchanged`."""
    pk = new_pk()
    target = input_folder / socket.relative_path
    if socket.is_folder:
        target /= pk + image_ending(source)
    elif socket.kind == "folder":
        target.mkdir(parents=True)
    for file in files_under(source):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        # Not a link, whose dates would tell one case from another.
        shutil.copyfile(file, copy)
    return SocketValue(socket, target.name, read_json_value(source) if socket.kind == "value" else None, pk)


def stage_outputs(interface: Interface, output: Path, job_output: Path, *, inline: bool) -> list[SocketValue]:
    """One case's outputs, for an evaluator. `inline` reads the values, and so needs outputs that were accepted."""
    values = []
    for socket in interface.outputs:
        files = output_files(interface, socket, output)
        for source in [output / socket.relative_path] if files and socket.kind == "folder" else files:
            pk, target = new_pk(), job_output / socket.relative_path
            link_or_copy(source, target / (pk + image_ending(source)) if socket.is_folder else target)
            value = read_json_value(source) if socket.kind == "value" and inline else None
            values.append(SocketValue(socket, source.name, value, pk))
    return values
