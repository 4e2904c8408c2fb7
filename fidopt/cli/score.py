"""`fidopt score`."""

from pathlib import Path
from typing import Annotated

import typer

from fidopt.cli.summaries import open_test_cases, plain_faults, print_summary, report


def score(
    name: Annotated[str, typer.Argument(help="The entry's name on the board.")],
    dataset: Annotated[str, typer.Argument(help="A dataset that is built.")],
    fields: Annotated[
        Path,
        typer.Option(
            "--fields",
            "--predictions",
            metavar="DIR",
            help="A folder or ZIP of <case>.nii.gz, or a CSV of probabilities.",
        ),
    ],
    voxels: Annotated[bool, typer.Option("--voxels", help="The fields are Learn2Reg's, in voxels.")] = False,
    licence: Annotated[
        str | None, typer.Option(metavar="SPDX", help="The method's licence.", show_default="undeclared")
    ] = None,
) -> None:
    """Score fields, label maps or images computed elsewhere, and write their rows under results/submitted/."""
    from fidopt.local.score import score_predictions

    with plain_faults():
        print_summary(
            score_predictions(name, open_test_cases(dataset), fields, voxels=voxels, licence=licence, progress=report)
        )
