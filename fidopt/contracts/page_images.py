"""The images that a challenge's settings name. A path is relative to `challenge.yml`, and a server keeps its name."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import unquote

from markdown_it import MarkdownIt

from fidopt.contracts.challenges import ChallengeSettings

LARGEST_IMAGE = 2_000_000


def is_elsewhere(source: str) -> bool:
    """Such an image is shown as a link: fetching it would tell another site who reads the page."""
    return source.lower().startswith(("http:", "https:", "data:", "//"))


def image_name(path: str) -> str:
    return PurePosixPath(path.replace("\\", "/")).name


def image_paths(settings: ChallengeSettings) -> list[str]:
    texts = [settings.description, settings.agreement, *(page.markdown for page in settings.pages)]
    texts += [phase.submission.instructions for phase in settings.phases]
    paths = [path for text in texts if "![" in text for path in _in_markdown(text)]
    return list(dict.fromkeys(path for path in (settings.logo, *paths) if path and not is_elsewhere(path)))


def _in_markdown(text: str) -> Iterator[str]:
    for block in MarkdownIt("js-default").parse(text):
        yield from (unquote(str(token.attrGet("src"))) for token in block.children or () if token.type == "image")
