"""`fidopt compare`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from fidopt.cli.leaderboard import print_board
from fidopt.cli.summaries import plain_faults, report
from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Task


def compare(
    truth: Annotated[Path, typer.Argument(help="The folder of ground truth, or a CSV file of true classes.")],
    predictions: Annotated[list[Path], typer.Argument(help="For each entry, its folder or its CSV file.")],
    region: Annotated[
        list[str] | None, typer.Option(metavar="NAME=1+2", help="Score this union of ids. Give several.")
    ] = None,
    lesions: Annotated[
        str | None, typer.Option(metavar="PRESET", help="Add lesion-wise scores by this rule, such as isles-2022.")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="MM", help="Of the surface Dice.", show_default="1")
    ] = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="The cases' images, for the pictures.")] = None,
    masks: Annotated[Path | None, typer.Option(metavar="DIR", help="Where synthetic images are scored.")] = None,
    table: Annotated[Path | None, typer.Option(metavar="FILE", help="A row for each case, with its patient.")] = None,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Also compare in these subgroups.")] = None,
    rater: Annotated[Path | None, typer.Option(metavar="DIR", help="A second reader, shown unranked.")] = None,
    task: Annotated[Task | None, typer.Option(case_sensitive=False, help="If the files do not tell.")] = None,
    voxels: Annotated[bool, typer.Option("--voxels", help="The fields are Learn2Reg's, in voxels.")] = False,
    class_column: Annotated[str | None, typer.Option("--class", metavar="COLUMN", help="Has the true class.")] = None,
    positive: Annotated[str | None, typer.Option(metavar="CLASS", help="The positive one of two classes.")] = None,
    dynamic_range: Annotated[float | None, typer.Option("--range", help="The range of PSNR and SSIM.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="For the results.")] = Path(
        "comparison"
    ),
    as_json: Annotated[bool, typer.Option("--json", help="Print the board as one JSON document.")] = False,
) -> None:
    """Score folders of predictions against a folder of ground truth, and write a report and a paper's tables."""
    from fidopt.local.compare import Options, compare_folders

    options = Options(
        regions=_regions(region or []),
        lesions=lesions,
        tolerance=tolerance,
        images=images,
        masks=masks,
        table=table,
        by=by or (),
        rater=rater,
        task=task,
        voxels=voxels,
        class_column=class_column,
        positive=positive,
        dynamic_range=dynamic_range,
        output=output,
    )
    with plain_faults():
        board = compare_folders(truth, predictions, options, report).board
    if as_json:
        print(board.model_dump_json(indent=2))
    else:
        print_board(board)
    report(f"Wrote {output / 'report.html'}, with the tables beside it.")


def _regions(texts: list[str]) -> dict[str, list[int]]:
    regions: dict[str, list[int]] = {}
    for text in texts:
        name, _, ids = (part.strip() for part in text.rpartition("="))
        if not name or not re.fullmatch(r"\d{1,9}(\s*[+,]\s*\d{1,9})*", ids):
            raise Refusal(f'--region "{text}" is not NAME=IDS. Write --region masses=2+3, say.')
        if name in regions:
            raise Refusal(f'--region names "{name}" twice.')
        regions[name] = [int(each) for each in re.findall(r"\d+", ids)]
    return regions
