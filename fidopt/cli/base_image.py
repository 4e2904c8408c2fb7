"""`fidopt base-image`."""

from typing import Annotated

import typer


def base_image(
    postgres: Annotated[bool, typer.Option("--postgres", help="Build PostgreSQL's image, on that base.")] = False,
    proxy: Annotated[bool, typer.Option("--proxy", help="Build the HTTPS proxy's image, on that base.")] = False,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="A Debian mirror. By default, the one this machine uses.")
    ] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Build it again, with today's packages.")] = False,
) -> None:
    """Build a base image from Debian's packages, for machines without an image registry, and print its tag."""
    from fidopt.sandbox.choice import image_builder

    builder = image_builder()
    base = builder.build_base(mirror=mirror, again=rebuild)
    if postgres:
        print(builder.build_service("postgres", base))
    if proxy:
        print(builder.build_service("proxy", base))
    if not (postgres or proxy):
        print(base)
