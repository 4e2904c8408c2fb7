"""`fidopt package`."""

from pathlib import Path
from typing import Annotated

import typer

from fidopt.cli.summaries import plain_faults, report
from fidopt.contracts.errors import Refusal


def package(
    method: Annotated[str, typer.Argument(help="A method's name, or name@variant.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The archive to write.", show_default="<name>.tar.gz")
    ] = None,
) -> None:
    """Build a method's algorithm container, write the archive to upload, and print its path."""
    from fidopt.contracts.methods import find_method
    from fidopt.pipeline.algorithms import method_source
    from fidopt.sandbox.choice import image_builder

    chosen = find_method(method)
    if chosen.method.variants_only and not chosen.variant:
        variants = ", ".join(f"{chosen.name}@{variant}" for variant in chosen.method.variants)
        raise Refusal(f"{chosen.name} runs only through a variant. Package one of {variants}.")
    archive = Path(f"{chosen.full_name}.tar.gz")
    if output:
        archive = output / archive if output.is_dir() else output
    with plain_faults():
        builder = image_builder()
        image = builder.build_method(method_source(chosen))
        report(f"Saving the image {image}.")
        builder.save(image, archive)
    print(archive.absolute())
