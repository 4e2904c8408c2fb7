"""The organiser's forms, rendered from the settings' schema so that they cannot differ from `challenge.yml`."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import BaseModel
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import FILE_SETTINGS, FileRole, PhaseSettings
from fidopt.contracts.scoring import Scoring
from fidopt_server.database.base import Document
from fidopt_server.database.tables import Account, Phase
from fidopt_server.refusals import NotFound
from fidopt_server.uploads.stored import find_upload

_MOST_ROWS = 100
_CHOICE_LABELS = {
    "desc": "Higher is better",
    "asc": "Lower is better",
    "absolute": "Absolute: the main score decides",
    "normalised": "Normalised: the mean of the scores, each scaled from the worst entry to the best",
    "approval": "By approval",
}

FILE_CONTROLS = {".".join(setting): role for role, setting in FILE_SETTINGS.items()}


@dataclass(frozen=True)
class Control:
    name: str
    """The setting's keys, joined by dots."""
    label: str
    kind: str
    """`text`, `number`, `markdown`, `checkbox`, `select` or `list`; `group` or `rows` when it holds others."""
    help: str = ""
    value: Any = None
    options: Sequence[tuple[str, str]] = ()
    parts: Sequence["Control"] = field(default=())


@cache
def _schema(model: type[BaseModel]) -> Document:
    """With every reference written out, and `nullable` in place of a choice of null."""
    whole = model.model_json_schema()

    def resolve(node: Document) -> Document:
        inner = next((each for each in node.get("anyOf", ()) if each.get("type") != "null"), None)
        if inner:
            return resolve(inner) | {key: value for key, value in node.items() if key != "anyOf"} | {"nullable": True}
        if "$ref" in node:
            target = resolve(whole["$defs"][node["$ref"].rpartition("/")[2]])
            return target | {"title": "", "description": ""} | {key: node[key] for key in node if key != "$ref"}
        properties = {key: resolve(each) for key, each in node.get("properties", {}).items()}
        return node | {"properties": properties} | ({"items": resolve(node["items"])} if "items" in node else {})

    return resolve(whole)


def _kind(node: Document) -> str:
    match node:
        case {"enum": _}:
            return "select"
        case {"type": "array", "items": {"type": "object"}}:
            return "rows"
        case {"markdown": True}:
            return "markdown"
    kinds = {"object": "group", "array": "list", "boolean": "checkbox", "integer": "number", "number": "number"}
    return kinds.get(node["type"], "text")


def render_form(model: type[BaseModel], keys: Sequence[str], values: Document) -> list[Control]:
    return [_control(key, _schema(model)["properties"][key], values.get(key)) for key in keys]


def _control(name: str, node: Document, value: Any, label: str = "") -> Control:
    words, kind = name.rpartition(".")[2].replace("_", " "), _kind(node)
    label = label or (node["title"] if node.get("title") not in (None, "", words.title()) else words.capitalize())
    parts = []
    if kind == "group":
        given = value or {}
        parts = [
            _control(f"{name}.{key}", each, given.get(key, each.get("default")))
            for key, each in node["properties"].items()
        ]
    elif kind == "rows":
        rows = enumerate([*(value or ()), None])
        parts = [
            _control(f"{name}.{n}", node["items"], row, f"Number {n + 1}" if row else "Add one") for n, row in rows
        ]
    elif kind == "list":
        value = ", ".join(value or ())
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    options = [(choice, _CHOICE_LABELS.get(choice, choice.capitalize())) for choice in node.get("enum", ())]
    return Control(name, label, kind, node.get("description", "").replace("`", ""), value, options, parts)


def read_form(model: type[BaseModel], keys: Sequence[str], form: Mapping[str, str]) -> Document:
    """What was typed, in the shape of the settings. The model does the checking."""
    return _read_group("", {key: _schema(model)["properties"][key] for key in keys}, form)


def _read_group(prefix: str, properties: Document, form: Mapping[str, str]) -> Document:
    values = {key: _read(prefix + key, node, form) for key, node in properties.items()}
    # A blank that cannot be null takes its default, or is reported as missing. A socket's path may be empty.
    blank = {key: node.get("default") for key, node in properties.items() if not node.get("nullable")}
    blank |= {"relative_path": ""} if "relative_path" in blank else {}
    filled = {key: blank.get(key) if value is None else value for key, value in values.items()}
    return {key: value for key, value in filled.items() if value is not None or key not in blank}


def _read(name: str, node: Document, form: Mapping[str, str]) -> Any:
    match _kind(node):
        case "group":
            is_left_out = node.get("nullable") and _is_blank(name, node, form)
            return None if is_left_out else _read_group(f"{name}.", node["properties"], form)
        case "rows":
            rows = (f"{name}.{number}" for number in range(_MOST_ROWS))
            return [_read(row, node["items"], form) for row in rows if not _is_blank(row, node["items"], form)]
        case "list":
            return [word for word in re.split(r"[,;\s]+", form.get(name, "")) if word]
        case "checkbox":
            return name in form
        case "markdown":
            return form.get(name, "").replace("\r\n", "\n")
    return form.get(name, "").strip() or None


def _is_blank(name: str, node: Document, form: Mapping[str, str]) -> bool:
    """Choices and numbers come filled in, so only text tells whether a row is meant."""
    if _kind(node) == "group":
        return all(_is_blank(f"{name}.{key}", each, form) for key, each in node["properties"].items())
    if _kind(node) == "rows":
        return not _read(name, node, form)
    return _kind(node) not in ("text", "markdown", "list") or not form.get(name, "").strip()


@dataclass(frozen=True)
class Section:
    title: str
    keys: tuple[str, ...]


CHALLENGE_SECTIONS = {
    "settings": Section("Settings", ("title", "summary", "joining", "team_size")),
    "front": Section("Front page", ("logo", "description")),
    "terms": Section("Terms", ("agreement", "licences", "download_finalists")),
    "pages": Section("Pages", ("pages",)),
    "combined": Section("Combined boards", ("combined_boards",)),
}
PHASE_SECTIONS = {
    "general": Section("General", ("title", "accepts", "baselines", "may_reveal")),
    "cases": Section("Cases", ("cases",)),
    "evaluator": Section("Evaluator", ("evaluator",)),
    "scoring": Section("Scoring", ("scoring",)),
    "submission": Section("Submission", ("submission",)),
    "leaderboard": Section("Leaderboard", ("leaderboard",)),
    "resources": Section("Resources", ("resources",)),
    "details": Section("Result details", ("result_details",)),
}


def find_section(sections: Mapping[str, Section], name: str) -> Section:
    if name not in sections:
        raise NotFound(f'There is no section "{name}".')
    return sections[name]


def shown_values(phase: Phase) -> Document:
    values = deepcopy(phase.settings.model_dump(mode="json"))
    if phase.scoring:
        values["scoring"] = phase.scoring.model_dump(mode="json")
    submission = phase.settings.submission
    for key in ("opens_at", "closes_at"):
        if moment := getattr(submission, key):
            values["submission"][key] = _typed(moment, in_zone=submission.time_zone is not None)
    return values


def _typed(moment: datetime, *, in_zone: bool) -> str:
    """Without its offset where the zone settles it, so that moving a date into summer keeps its hour."""
    is_clear = in_zone and moment.replace(fold=0).utcoffset() == moment.replace(fold=1).utcoffset()
    shown = moment.replace(tzinfo=None) if is_clear else moment
    return shown.isoformat(" ", "auto" if moment.second or moment.microsecond else "minutes")


def read_phase_form(
    session: Session, account: Account, phase: Phase, section: Section, form: Mapping[str, str]
) -> tuple[Document, dict[FileRole, str]]:
    """The section's settings, and the uploads that came with them."""
    values, uploads = read_form(PhaseSettings, section.keys, form), {}
    for role, (group, key) in FILE_SETTINGS.items():
        if group in values:
            values[group][key] = None if f"remove.{role}" in form else phase.settings.files.get(role)
            if upload_id := form.get(f"upload.{role}"):
                values[group][key], uploads[role] = find_upload(session, account, upload_id).label or role, upload_id
    if values.get("scoring") and _is_default(phase, values["scoring"]):
        values["scoring"] = None
    return values, uploads


def _is_default(phase: Phase, scoring: Document) -> bool:
    """Saving the built-in columns untouched must leave them free to follow the dataset."""
    try:
        return phase.settings.scoring is None and Scoring.model_validate(scoring) == phase.scoring
    except ValueError:
        return False


async def _posted(request: Request) -> dict[str, str]:
    return {name: value for name, value in (await request.form()).items() if isinstance(value, str)}


Posted = Annotated[dict[str, str], Depends(_posted)]
