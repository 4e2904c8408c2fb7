"""An organiser's Markdown as HTML, with tables, uploaded images and formulas, and with nothing that can run."""

import html
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from mdit_py_plugins.dollarmath import dollarmath_plugin

from fidopt.contracts.page_images import image_name, is_elsewhere

_LONGEST_FORMULA = 2000
_DEFINES_MACROS = re.compile(r"\\(def|let|newcommand|newenvironment|DeclareMathOperator)(?![a-zA-Z])")
"""A macro can expand without end."""
_TAGS = re.compile(
    "math|mi|mn|mo|mtext|mspace|mrow|mfrac|msqrt|mroot|mstyle|mpadded|mphantom|menclose|"
    "msub|msup|msubsup|munder|mover|munderover|mtable|mtr|mtd"
)
_ATTRIBUTES = re.compile(
    "display|displaystyle|mathvariant|stretchy|fence|form|separator|accent|linethickness|minsize|maxsize|"
    "lspace|rspace|width|columnalign|movablelimits|scriptlevel"
)


def image_address(challenge: str, path: str) -> str:
    return f"/images/{challenge}/{quote(image_name(path))}"


@lru_cache(256)
def markdown(text: str, challenge: str) -> Markup:
    """HTML in the text is escaped, and a `javascript:` link stays text."""
    return Markup(_PARSER.render(text, {"challenge": challenge}))


def _image(renderer: Any, tokens: Sequence[Token], index: int, options: Any, context: dict[str, str]) -> str:
    source, label = (
        str(tokens[index].attrGet("src")),
        renderer.renderInlineAsText(tokens[index].children, options, context),
    )
    if is_elsewhere(source):
        return f'<a href="{escape(source)}">{escape(label or source)}</a>'
    address = image_address(context["challenge"], unquote(source))
    return f'<img src="{escape(address)}" alt="{escape(label)}">'


def _formula(latex: str, options: dict[str, bool]) -> str:
    """As MathML, which browsers draw with no script. A formula that cannot be read is shown as it was typed."""
    if len(latex) <= _LONGEST_FORMULA and not _DEFINES_MACROS.search(latex):
        try:
            return _mathml(convert_to_element(latex, display="block" if options["display_mode"] else "inline"))
        except Exception:  # The converter's errors share no base.
            pass
    return f"<code>{escape(latex)}</code>"


def _mathml(element: Element) -> str:
    """The converter passes on the addresses and styles that a formula names, and leaves its text unescaped."""
    tag = element.tag if _TAGS.fullmatch(element.tag) else "mrow"
    attributes = "".join(f' {key}="{escape(value)}"' for key, value in element.items() if _ATTRIBUTES.fullmatch(key))
    return f"<{tag}{attributes}>{escape(html.unescape(element.text or ''))}{''.join(map(_mathml, element))}</{tag}>"


# Without spaces or digits beside the signs, so that "$5 and $10" stays text.
_PARSER = MarkdownIt("js-default").use(
    dollarmath_plugin, allow_labels=False, allow_space=False, allow_digits=False, double_inline=True, renderer=_formula
)
_PARSER.add_render_rule("image", _image)
