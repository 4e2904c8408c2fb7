"""Reads and writes the JSON and YAML documents that the contracts describe."""

import difflib
import json
import os
import re
import uuid
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError, ValidationInfo, model_validator

from fidopt.contracts.errors import Refusal

ModelT = TypeVar("ModelT", bound=BaseModel)
_Known = TypeVar("_Known")
OrLater = Annotated[
    _Known | str,
    Field(union_mode="left_to_right"),
    GetPydanticSchema(get_pydantic_json_schema=lambda union, handler: handler(union["choices"][0])),
]
"""One of a set of values, or any other word, which a later release may have added. Schemas list only the set."""
FROM_ANY_RELEASE = {"ignore_unknown_keys": True}
"""The context in which to validate what another fidopt wrote, and no person."""
DEEPEST_DOCUMENT = 64
_SURROGATE = re.compile("[\ud800-\udfff]")
# Where a value may have several types, pydantic puts each one's name into the path.
_UNION_MEMBER = re.compile(r"constrained-\w+|[\w-]+\[.*\]")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that proposes the nearest known word, with a leading space; empty when none is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""


class Contract(BaseModel):
    """An immutable model in which a misspelt key is an error that suggests the right one."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        populate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        # Most commands use few of the models, and start sooner when the others are never built.
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if isinstance(data, dict) and cls.model_config.get("extra") == "forbid":
            keys = {field.alias or name for name, field in cls.model_fields.items()}
            unknown = [str(key) for key in data if key not in keys and key not in cls.model_fields]
            if info.context == FROM_ANY_RELEASE:
                return {key: value for key, value in data.items() if key not in unknown}
            if unknown:
                raise ValueError(" ".join(f'Unknown key "{key}".{suggest(key, keys)}' for key in unknown))
        return data


def describe_problems(error: ValidationError) -> list[str]:
    """One line for each problem, led by its field."""
    lines = []
    for problem in error.errors(include_url=False):
        field = ".".join(part for part in map(str, problem["loc"]) if not _UNION_MEMBER.fullmatch(part))
        message = problem["msg"].removeprefix("Value error, ")
        lines.append(f"{field}: {message}" if field else message)
    return lines


def parse_document(model: type[ModelT], data: Any, source: str, context: Any = None) -> ModelT:
    if context != FROM_ANY_RELEASE and (problem := content_problem(data)):
        raise Refusal(f"{source} {problem}")
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        raise Refusal.listing(f"{source} is not valid:", describe_problems(error)) from None


def content_problem(document: Any) -> str | None:
    """What parsers let through, though it can be neither stored nor shown. It ends a sentence about the document."""
    level = [document]
    for _ in range(DEEPEST_DOCUMENT + 1):
        for text in (each for each in level if isinstance(each, str) and not each.isascii()):
            if found := _SURROGATE.search(text):
                near = text[max(found.start() - 20, 0) : found.end() + 20]
                return f"holds {found[0]!a}, which is half of a character, in {near!a}. Write it as valid UTF-8."
        # By identity, since YAML can name one part many times.
        parts = {id(each): each for each in level if isinstance(each, dict | list)}.values()
        level = [each for part in parts for each in (chain(part, part.values()) if isinstance(part, dict) else part)]
        if not level:
            return None
    return f"is nested more than {DEEPEST_DOCUMENT} levels deep."


def read_data(path: Path) -> Any:
    """The content of a JSON file, or of a YAML file when its name says so."""
    import yaml

    try:
        content = path.read_bytes()
        return yaml.safe_load(content) if path.suffix in (".yml", ".yaml") else json.loads(content)
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise Refusal(f"{path} cannot be parsed: {error}") from None


def read_document(model: type[ModelT], path: Path) -> ModelT:
    return parse_document(model, read_data(path), str(path))


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, whenever the writer is stopped."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_document(path: Path, document: Any) -> None:
    """Writes a model or plain data as JSON, or as YAML when the name says so."""
    import yaml

    data = document.model_dump(mode="json") if isinstance(document, BaseModel) else document
    if path.suffix in (".yml", ".yaml"):
        text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True)
    else:
        text = json.dumps(data, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    write_atomically(path, text.encode())
