"""`accept`: checks outputs without the truth, and writes each again as a plain file that holds nothing else."""

import multiprocessing
import shutil
import signal
import sys
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from fidopt.contracts.acceptance import ACCEPT_FILE, ACCEPTED_FILE, Accepted, AcceptItem, AcceptRequest, Geometry
from fidopt.contracts.documents import read_document, write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.runs import Cause, Failure
from fidopt.imaging.geometry import Grid
from fidopt.imaging.outputs import Expected
from fidopt.tasks import task_of
from fidopt_evaluation.cases import count_workers
from fidopt_evaluation.predictions import BadOutput
from fidopt_evaluation.tasks import Wanted, scorer_of

_CRASHES = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGFPE, -signal.SIGILL}


def accept(inputs: Path, output: Path) -> None:
    """Each item has a process of its own, so that a file that crashes a decoder fails no other."""
    request = read_document(AcceptRequest, inputs / ACCEPT_FILE)
    _check(request)
    # The readers are imported once, and not in every child.
    if request.interface.task is None:
        import fidopt_evaluation.own_sockets  # noqa: F401
    else:
        scorer_of(request.interface.task)
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    workers = count_workers(
        max((_grid(item.grid).count for item in request.items if item.grid), default=1 << 26), request.large
    )
    waiting, failures = list(request.items[::-1]), {}
    running: dict[Any, tuple[AcceptItem, Any]] = {}
    while waiting or running:
        while waiting and len(running) < workers:
            item, (answer, sender) = waiting.pop(), context.Pipe(duplex=False)
            child = context.Process(target=_answer, args=(sender, request, item, inputs, output), daemon=True)
            child.start()
            sender.close()
            running[answer] = item, child
        for answer in wait(list(running)):
            item, child = running.pop(answer)
            failures[item.folder] = _receive(answer, child)
            if failures[item.folder]:
                shutil.rmtree(output / item.folder, ignore_errors=True)
    write_document(
        output / ACCEPTED_FILE, Accepted(items={item.folder: failures[item.folder] for item in request.items})
    )


def accept_item(request: AcceptRequest, item: AcceptItem, source: Path, target: Path) -> Failure | None:
    target.mkdir(parents=True)
    try:
        if request.interface.task is None:
            from fidopt_evaluation.own_sockets import accept_sockets

            accept_sockets(item.outputs or request.interface.outputs, source, target)
        else:
            scorer, moving = scorer_of(request.interface.task), _grid(item.moving_grid) if item.moving_grid else None
            expected = Expected(_grid(item.grid), request.large, request.unit, moving, any_format=True)
            wanted = Wanted(
                expected, request.terminology, _grid(item.moving_grid) if request.voxels else None, request.classes
            )
            scorer.write(scorer.read(source, wanted), target)
    except BadOutput as bad:
        return bad.failure
    return None


def _check(request: AcceptRequest) -> None:
    task = request.interface.task
    if request.voxels and (request.large or not (task and task_of(task).writes_field)):
        raise Refusal("Displacements in voxels are read only for a registration dataset that is not large.")


def _answer(sender: Connection, request: AcceptRequest, item: AcceptItem, inputs: Path, output: Path) -> None:
    failure = accept_item(request, item, inputs / item.folder, output / item.folder)
    sender.send(failure and failure.model_dump())


def _receive(answer: Any, child: Any) -> Failure | None:
    try:
        with answer:
            found = answer.recv()
        return found and Failure(**found)
    except EOFError:
        child.join()
        if child.exitcode not in _CRASHES:
            raise RuntimeError(f"The check of an output ended with the exit code {child.exitcode}.") from None
        return Failure(cause=Cause.INVALID_OUTPUT, detail="An output is damaged: reading it crashed the decoder.")
    finally:
        child.join()


def _grid(geometry: Geometry | None) -> Grid:
    if geometry is None:
        raise ValueError(f"An item of {ACCEPT_FILE} lacks a grid.")
    return Grid(geometry.size, geometry.spacing, geometry.origin, geometry.direction)
