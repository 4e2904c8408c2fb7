"""What an SPDX licence expression allows: a dataset's use, and a method's place on a leaderboard."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, Literal

from fidopt.contracts.errors import Refusal

Use = Literal["open", "non-commercial", "ask"]
Standing = Literal["ranked", "apart", "refused"]

_PERMISSIVE = ("MIT", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "CC0-1.0")
METHOD_LICENCES = (*_PERMISSIVE, "ISC", "Zlib", "Unlicense")
"""The licences under which a method is ranked."""
DATASET_LICENCES = (
    *_PERMISSIVE,
    "PDDL-1.0",
    "ODC-By-1.0",
    "ODbL-1.0",
    *(f"{kind}-{version}" for kind in ("CC-BY", "CC-BY-SA") for version in ("1.0", "2.0", "2.5", "3.0", "4.0")),
)
"""The open licences that allow commercial use of a dataset."""

NOT_OPEN = "is not among the open ones"
"""How the reason ends when an entry is unranked for its licence. Stored submissions hold these words."""

_UNSTATED = ("noassertion", "none")
_LONGEST_EXPRESSION = 300
_USES: tuple[Use, ...] = ("open", "non-commercial", "ask")
_STANDINGS: tuple[Standing, ...] = ("ranked", "apart", "refused")


@cache
def dataset_use(spdx: str) -> Use:
    return _USES[_worst_part(spdx, _dataset_grade)]


@cache
def method_standing(spdx: str | None, also_open: tuple[str, ...] = ()) -> Standing:
    grade = partial(_method_grade, also_open=also_open)
    return _STANDINGS[_worst_part(spdx, grade)] if spdx and spdx.strip() else "refused"


def why_unranked(variant: str | None, licences: Iterable[str | None], also_open: tuple[str, ...] = ()) -> str | None:
    """Why an entry is shown but not ranked: it is a variant of a method, or one of its licences is not open."""
    if variant:
        return f"a variant ({variant})"
    closed = [licence for licence in licences if method_standing(licence, also_open) != "ranked"]
    return f"its licence ({closed[0] or 'none'}) {NOT_OPEN}" if closed else None


def _among(key: str, licences: tuple[str, ...]) -> bool:
    return key.casefold() in (licence.casefold() for licence in licences)


def _dataset_grade(key: str) -> int:
    if _among(key, DATASET_LICENCES):
        return 0
    return 1 if any(mark in f"{key.casefold()}-" for mark in ("-nc-", "non-commercial", "noncommercial")) else 2


def _method_grade(key: str, also_open: tuple[str, ...]) -> int:
    # The parser replaces an older name, such as GPL-3.0, with today's.
    if _among(key, METHOD_LICENCES) or _among(key, tuple(_parse(name).key for name in also_open)):
        return 0
    return 2 if _among(key, _UNSTATED) else 1


def _worst_part(spdx: str, grade: Callable[[str], int]) -> int:
    """The grade of an expression: the worst of the parts joined by AND, the best of those joined by OR."""
    # Loading the list of every licence takes longer than most commands do.
    if _among(spdx, (*METHOD_LICENCES, *DATASET_LICENCES, *_UNSTATED)):
        return grade(spdx)
    return _grade_node(_parse(spdx), grade)


def _grade_node(node: Any, grade: Callable[[str], int]) -> int:
    if not node.isliteral:
        combine = max if node.operator.strip() == "AND" else min
        return combine(_grade_node(part, grade) for part in node.args)
    # An exception, as in "Apache-2.0 WITH LLVM-exception", only ever adds permissions.
    return grade(getattr(node, "license_symbol", node).key)


@cache
def _licensing() -> Any:
    from license_expression import get_spdx_licensing

    return get_spdx_licensing()


def _parse(spdx: str) -> Any:
    from license_expression import ExpressionError, ParseError

    from fidopt.contracts.documents import suggest

    fix = 'Write an SPDX expression such as "CC-BY-4.0", "LicenseRef-<terms>" for other terms, or "NOASSERTION".'
    if len(spdx) > _LONGEST_EXPRESSION:
        raise Refusal(f"A licence expression has at most {_LONGEST_EXPRESSION} characters. {fix}")
    try:
        expression = _licensing().parse(spdx, strict=True)
    except (ExpressionError, ParseError, IndexError, AssertionError):
        expression = None
    if expression is None:
        raise Refusal(f'"{spdx}" is not a licence expression. {fix}')
    for key in _licensing().unknown_license_keys(expression):
        if " " in key or not (key.casefold().startswith("licenseref-") or _among(key, _UNSTATED)):
            known = (name for name in _licensing().known_symbols if not name.startswith("LicenseRef-"))
            raise Refusal(f'"{key}" is not an SPDX identifier.{suggest(key.replace(" ", "-"), known)} {fix}')
    return expression
