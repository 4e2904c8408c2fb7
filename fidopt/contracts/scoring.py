"""How a `metrics.json` becomes the columns and the order of a board."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from fidopt.contracts.documents import Contract

Scheme = Literal["absolute", "mean", "median", "normalised", "rank-then-aggregate", "test-then-rank"]
PER_CASE_SCHEMES: tuple[Scheme, ...] = ("rank-then-aggregate", "test-then-rank")
COHORT_STATISTICS = ("auroc", "ap", "detection_score", "balanced_accuracy", "brier", "ece")
"""The keys of `fidopt.cohort.STATISTICS`."""
DEFAULT_DECIMALS = 4
_STATISTICS_BY_PATH = {f"aggregates.{key}.value": key for key in COHORT_STATISTICS}
_STRUCTURE_PATH = re.compile(r"aggregates\.structures\.(.+)\.([^.]+)\.mean")


def _lower(value: Any) -> Any:
    return value.strip().lower().replace("normalized", "normalised") if isinstance(value, str) else value


Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=300)]


class Column(Contract):
    title: Text = Field(min_length=1)
    path: Text = Field(min_length=1)
    """Keys joined by dots, such as `aggregates.dice.mean`."""
    error_path: Text | None = None
    case_path: Text | None = None
    """Where each case's value is, with `*` for the case, such as `case.*.dice`. Intervals and tests need it."""
    order: Annotated[Literal["asc", "desc"], BeforeValidator(_lower)] = "desc"
    """`desc` when higher is better."""
    unit: Text = ""
    exclude_from_ranking: bool = False
    decimals: int | None = Field(default=None, ge=0, le=10)
    weight: float = Field(default=1, ge=1e-6, le=1e6)
    """How much it counts where several ranked columns are joined."""

    @property
    def statistic(self) -> str | None:
        """`auroc` for `aggregates.auroc.value`: a statistic of the cohort, which the bootstrap computes again."""
        return _STATISTICS_BY_PATH.get(self.path)

    @property
    def key(self) -> str:
        """The column's name in an entry's `aggregates`: `dice` for `aggregates.dice.mean`."""
        return self.statistic or self.path.removeprefix("aggregates.").removesuffix(".mean")

    @property
    def structure(self) -> tuple[str, str] | None:
        """`("tumour", "dice")` for `aggregates.structures.tumour.dice.mean`, which a board works out from the cases."""
        found = _STRUCTURE_PATH.fullmatch(self.path)
        return (found[1], found[2]) if found else None

    def of_structure(self, name: str) -> "Column":
        """The same metric on one structure or region."""
        path = f"aggregates.structures.{name}.{self.key}"
        paths = {"path": f"{path}.mean", "error_path": f"{path}.std", "case_path": None}
        return self.model_copy(update=paths | {"title": f"{self.title} of {name}"})

    @field_validator("path", "error_path")
    @classmethod
    def _stay_out_of_cases(cls, path: str | None) -> str | None:
        if path and path.startswith("case."):
            raise ValueError(f'"{path}" would publish a single case. Name an aggregate, such as aggregates.dice.mean.')
        return path

    @field_validator("case_path")
    @classmethod
    def _have_one_star(cls, path: str | None) -> str | None:
        if path and path.split(".").count("*") != 1:
            raise ValueError(f'"{path}" needs one * where the case\'s id stands, such as case.*.dice.')
        return path or None


class Scoring(Contract):
    score: Column
    """The main column."""
    extra_columns: tuple[Column, ...] = Field((), max_length=50)
    method: Annotated[Scheme, BeforeValidator(_lower)] = "absolute"
    decimals: int | None = Field(default=None, ge=0, le=10)
    """For every column that does not ask for fewer."""

    def decimals_of(self, column: Column) -> int:
        return min((each for each in (self.decimals, column.decimals) if each is not None), default=DEFAULT_DECIMALS)

    def with_decimals_of(self, default: "Scoring | None") -> "Scoring":
        """Gives a built-in metric its own decimals, where an organiser's columns set none."""
        if default is None or self.decimals is not None:
            return self
        own = {column.key: column.decimals for column in default.columns}
        score, *extra = (
            column
            if column.decimals is not None
            else column.model_copy(
                update={"decimals": own.get(column.structure[1] if column.structure else column.key)}
            )
            for column in self.columns
        )
        return self.model_copy(update={"score": score, "extra_columns": tuple(extra)})

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self.score, *self.extra_columns)

    @property
    def required_columns(self) -> tuple[Column, ...]:
        """An entry that lacks one of these is not ranked, even when the main column alone decides."""
        return (self.score, *(column for column in self.extra_columns if not column.exclude_from_ranking))

    @property
    def deciding_columns(self) -> tuple[Column, ...]:
        return (self.score,) if self.method == "absolute" else self.required_columns

    @model_validator(mode="after")
    def _be_computable(self) -> Self:
        keys = [column.key for column in self.columns]
        if doubled := [column.path for column in self.columns if keys.count(column.key) > 1]:
            raise ValueError(f"Two columns show the same metric ({' and '.join(doubled)}). Remove one.")
        lacking = [column for column in self.required_columns if not column.case_path and not column.structure]
        if lacking and self.method in PER_CASE_SCHEMES:
            titles = ", ".join(column.title for column in lacking)
            fix = f"Give {titles} a case_path."
            if any(column.statistic for column in lacking):
                fix = f"{titles} has a value only for all cases together, so choose another method."
            raise ValueError(f"{self.method} needs each case's value. {fix}")
        if self.method in ("absolute", "median") and len({column.weight for column in self.required_columns}) > 1:
            raise ValueError(f"The method {self.method} takes no weights. Remove them, or choose mean or normalised.")
        return self
