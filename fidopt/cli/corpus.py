"""`fidopt datasets`, `draw`, `build`, `convert`, `verify` and `preview`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Split

Dataset = Annotated[str, typer.Argument(help="A dataset's name, or the path of a folder that holds its dataset.json.")]
Datasets = Annotated[list[str], typer.Argument(help="The datasets' names.")]
Source = Annotated[
    Path | None,
    typer.Option("--from", metavar="DIR", help="The provider's files. Unless given, the descriptor's own folder."),
]
Development = Annotated[bool, typer.Option("--dev", help="The development cases, in FIDOPT_DEV.")]
Record = Annotated[bool, typer.Option("--record", help="Record the checksums, for `fidopt verify`.")]


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _split(development: bool) -> Split:
    return "development" if development else "test"


def datasets() -> None:
    """List the datasets that are described or built."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from fidopt.corpus.built import COLUMNS, list_datasets

    table = Table(*COLUMNS, box=None, pad_edge=False)
    for row in list_datasets():
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def draw(
    dataset: Dataset,
    source: Source = None,
    development: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Draw N development cases, the test cases unchanged.")
    ] = None,
    subset: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N", help="Name N of the test cases, for a phase to use.")
    ] = None,
) -> None:
    """Draw the test cases from the descriptor's seed, and write them into the descriptor."""
    from fidopt.corpus.draw import draw_dataset

    subsets = {}
    for text in subset or []:
        name, _, count = text.partition("=")
        if not count.strip().isdecimal() or not int(count):
            raise Refusal(f'--subset takes a name and a number, such as validation=15, not "{text}".')
        subsets[name.strip()] = int(count)
    for what, cases in draw_dataset(dataset, source, development=development, subsets=subsets, progress=_say).items():
        print(f"{what} ({len(cases)}): {' '.join(cases)}")


def build(
    dataset: Dataset,
    source: Source = None,
    development: Development = False,
    record: Record = False,
    nifti: Annotated[bool, typer.Option("--nifti", help="Write NIfTI instead of OME-Zarr.")] = False,
) -> None:
    """Build a dataset from its provider's files into FIDOPT_DATA. An interrupted build resumes."""
    from fidopt.cli.summaries import print_references
    from fidopt.corpus.build import build_dataset
    from fidopt.corpus.built import dataset_folder
    from fidopt.local.alignment import elastix_align

    split = _split(development)
    built = build_dataset(dataset, source, split=split, record=record, nifti=nifti, align=elastix_align, progress=_say)
    print(f"{built.name}: {len(built.cases)} {split} cases in {dataset_folder(built.name, split)}")
    if reason := built.descriptor.apart_reason:
        _say(f"{built.name} stands apart from the official leaderboards: {reason}.")
    print_references(built)


def convert(names: Datasets, development: Development = False, record: Record = False) -> None:
    """Convert a copy in NIfTI to OME-Zarr, in place, checking each image."""
    from fidopt.corpus.convert import convert_dataset

    for name in names:
        print(f"{name}: {convert_dataset(name, _split(development), record=record, progress=_say)} files converted")


def verify(names: Datasets, development: Development = False) -> None:
    """Check every voxel, header and landmark of a copy against the recorded checksums."""
    from fidopt.corpus.verify import verify_dataset

    problems = []
    for name in names:
        verdict = verify_dataset(name, _split(development), progress=_say)
        problems += [f"{name}: {problem}" for problem in verdict.problems]
        if not verdict.problems:
            print(f"{name}: {verdict.cases} {_split(development)} cases match {verdict.against}")
    if problems:
        raise Refusal.listing(
            "These differ from their checksums. Build them again from the provider's files:", problems
        )


def preview(
    dataset: Dataset,
    development: Development = False,
    output: Annotated[Path | None, typer.Option(help="The PNG file. Unless given, DATASET-preview.png.")] = None,
    cases: Annotated[int, typer.Option(min=1, max=500, help="How many cases to show, evenly spread.")] = 24,
) -> None:
    """Write a contact sheet of a built dataset, with its labels and landmarks drawn on."""
    from fidopt.corpus.built import open_dataset
    from fidopt.corpus.preview import write_preview

    built = open_dataset(dataset, _split(development))
    output = output or Path(f"{built.name}{'-dev' if development else ''}-preview.png")
    write_preview(built, output, most=cases, progress=_say)
    print(output)
