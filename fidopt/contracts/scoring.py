"""How a `metrics.json` becomes the columns and the order of a board."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from fidopt.contracts.documents import Contract

Scheme = Literal["absolute", "mean", "median", "rank-then-aggregate", "test-then-rank"]
PER_CASE_SCHEMES: tuple[Scheme, ...] = ("rank-then-aggregate", "test-then-rank")
COHORT_STATISTICS = ("auroc", "ap", "detection_score", "balanced_accuracy", "brier", "ece")
"""The keys of `fidopt.cohort.STATISTICS`."""


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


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
    """How many are shown. Without it, as the scoring says."""

    @property
    def statistic(self) -> str | None:
        """`auroc` for `aggregates.auroc.value`: a statistic of the cohort, which the bootstrap computes again."""
        return next((key for key in COHORT_STATISTICS if self.path == f"aggregates.{key}.value"), None)

    @property
    def key(self) -> str:
        """The column's name in an entry's `aggregates`: `dice` for `aggregates.dice.mean`."""
        return self.statistic or self.path.removeprefix("aggregates.").removesuffix(".mean")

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
    decimals: int = Field(default=4, ge=0, le=10)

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
        lacking = [column.title for column in self.required_columns if not column.case_path]
        if lacking and self.method in PER_CASE_SCHEMES:
            raise ValueError(f"{self.method} needs each case's value. Give {', '.join(lacking)} a case_path.")
        return self
