"""`fidopt new`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Task


def new(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that is new or empty.")],
    task: Annotated[
        Task | None, typer.Option(case_sensitive=False, help="What the algorithm or dataset is for.")
    ] = None,
    torch: Annotated[bool, typer.Option("--torch", help="With PyTorch for CUDA, and baked-in weights.")] = False,
    method: Annotated[bool, typer.Option("--method", help="A method's folder, such as methods/mine.")] = False,
    evaluator: Annotated[bool, typer.Option("--evaluator", help="An evaluation container, with sample input.")] = False,
    dataset: Annotated[bool, typer.Option("--dataset", help="A dataset's descriptor, drafted from its cases.")] = False,
    cases: Annotated[Path | None, typer.Option("--from", metavar="CASES", help="The dataset's cases.")] = None,
) -> None:
    """Start an algorithm container, a method, an evaluator or a dataset, from a template that works as it is."""
    kinds = {"--torch": torch, "--method": method, "--evaluator": evaluator, "--dataset": dataset}
    if len(chosen := [flag for flag, given in kinds.items() if given]) > 1:
        raise Refusal(f"{' and '.join(chosen)} start different things. Give one of them.")
    if dataset != (cases is not None):
        raise Refusal("--dataset and --from CASES go together.")
    if not dataset and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refusal(f"{folder} exists and is not an empty folder. Name another, so that nothing is overwritten.")
    if cases is not None:
        steps = _new_dataset(folder, cases, task)
    elif evaluator:
        steps = _new_evaluator(folder)
    elif task is None:
        raise Refusal(f"Give the task: --task {', '.join(Task)}.")
    else:
        steps = _new_method(folder, task) if method else _new_algorithm(folder, task, torch)
    print(f"Wrote {folder}. Next:", *(f"  {step}" for step in steps), sep="\n")


def _new_algorithm(folder: Path, task: Task, torch: bool) -> list[str]:
    from fidopt.local.templates import write_algorithm

    write_algorithm(folder, task, torch=torch)
    return [
        f"docker build -t my-algorithm {shlex.quote(str(folder))}",
        f"fidopt check --image my-algorithm --task {task}",
    ]


def _new_method(folder: Path, task: Task) -> list[str]:
    from fidopt.local.templates import write_method

    write_method(folder, task)
    place = folder.resolve()
    steps = [f"fidopt check {place.name}"]
    if place.parent != Path.cwd().resolve() / "methods":
        steps.insert(0, f"Move it to methods/{place.name}, under the folder in which you run fidopt.")
    return ["Give it your title and licence in method.json.", *steps]


def _new_evaluator(folder: Path) -> list[str]:
    from fidopt.local.templates import write_evaluator

    name = write_evaluator(folder)
    return [f"cd {shlex.quote(str(folder))}", f"docker build -t {name} .", f"fidopt check --evaluator {name}"]


def _new_dataset(folder: Path, cases: Path, task: Task | None) -> list[str]:
    from fidopt.corpus.drafts import draft_descriptor

    for note in draft_descriptor(folder, cases, task):
        print(note)
    place, source = shlex.quote(str(folder)), shlex.quote(str(cases))
    return [f"Read {folder / 'dataset.json'}, which is a draft.", f"fidopt build {place} --from {source}"]
