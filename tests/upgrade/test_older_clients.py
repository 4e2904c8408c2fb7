"""The API as the first release's client reads and writes it."""

import json
import re
from importlib import metadata

import pytest

from fidopt.contracts.challenges import ChallengeSettings, LeaderboardSettings, PhaseSettings
from fidopt.contracts.rows import Provenance
from fidopt.contracts.scoring import Column, Scoring
from fidopt_server.web import older_clients
from fidopt_server.web.app import create_app
from fidopt_server.web.older_clients import keeping_unknown_settings, rewrite_for

SCHEMAS_OF_THE_RELEASE = """
from fidopt.contracts.rows import Provenance
from fidopt_server.app import create_app
answer = {"api": create_app(None).openapi(), "provenance": Provenance.model_json_schema()}
"""
EXAMPLES = {"string": "word", "integer": 1, "number": 0.5, "boolean": True, "null": None, "array": [], "object": {}}


@pytest.fixture(scope="module")
def released(first_release):
    return first_release.evaluate(SCHEMAS_OF_THE_RELEASE)


@pytest.fixture(scope="module")
def api():
    return create_app(None).openapi()


def choices(schema, api):
    if "$ref" in schema:
        return choices(api["components"]["schemas"][schema["$ref"].rpartition("/")[2]], api)
    return [choice for each in schema["anyOf"] for choice in choices(each, api)] if "anyOf" in schema else [schema]


def fragments(schema, api):
    """For each key and each value that the schema allows, a document that holds that alone."""
    for choice in choices(schema, api):
        if "enum" in choice or "const" in choice:
            yield from choice.get("enum") or [choice["const"]]
        elif "properties" in choice:
            parts = choice["properties"].items()
            yield from ({key: each} for key, part in parts for each in fragments(part, api))
        elif isinstance(values := choice.get("additionalProperties"), dict):
            keys = fragments(choice.get("propertyNames", {"type": "string"}), api)
            yield from ({key: each} for key in keys for each in fragments(values, api))
        elif "items" in choice:
            yield from ([each] for each in fragments(choice["items"], api))
        elif "type" in choice:
            yield EXAMPLES[choice["type"]]


def is_readable(value, schema, api):
    """Of a fragment, so that no key counts as missing."""

    def fits(choice):
        if "enum" in choice or "const" in choice:
            return value in (choice.get("enum") or [choice["const"]])
        if isinstance(value, dict) and choice.get("type") == "object":
            parts = {key: choice.get("properties", {}).get(key, choice.get("additionalProperties")) for key in value}
            return all(
                part is not False
                and is_readable(key, choice.get("propertyNames", {}), api)
                and is_readable(value[key], part if isinstance(part, dict) else {}, api)
                for key, part in parts.items()
            )
        if isinstance(value, list) and choice.get("type") == "array":
            return all(is_readable(each, choice.get("items", {}), api) for each in value)
        wanted = {type(EXAMPLES[choice["type"]])} if "type" in choice else {type(value)}
        return type(value) in wanted or (type(value) is int and float in wanted)

    return any(map(fits, choices(schema, api)))


def json_of(part):
    return (part or {}).get("content", {}).get("application/json", {}).get("schema")


def operations(released, api):
    for path, methods in released["paths"].items():
        for method, old in methods.items():
            if path.startswith("/api/v1"):
                assert method in api["paths"].get(path, {}), f"{method} {path} is gone"
                yield method.upper(), path, old, api["paths"][path][method]


def unreadable_answers(released, api):
    for method, path, old, new in operations(released, api):
        rewrite = rewrite_for(method, re.sub(r"{\w+}", "name", path)) or (lambda answer: answer)
        if schema := json_of(old["responses"].get("200")):
            for fragment in fragments(json_of(new["responses"]["200"]), api):
                if not is_readable(rewrite(fragment), schema, released):
                    yield f"{method} {path}: {fragment}"


def test_the_first_client_can_read_every_key_and_value_of_every_answer(released, api):
    problems = list(unreadable_answers(released["api"], api))
    assert not problems, "Say in web/older_clients.py what fidopt 0.1 gets for:\n" + "\n".join(problems)


def test_a_new_value_without_an_older_one_is_noticed(released, api, monkeypatch):
    api = json.loads(json.dumps(api).replace('"timed-out",', '"timed-out", "overheated",'))
    assert any("overheated" in problem for problem in unreadable_answers(released["api"], api))
    monkeypatch.setitem(older_clients.CAUSES, "overheated", "crashed")
    assert not any("overheated" in problem for problem in unreadable_answers(released["api"], api))
    answer = {"failures": {"crashed": 1, "overheated": 2}}
    assert rewrite_for("GET", "/api/v1/submissions/1")(answer) == {"failures": {"crashed": 3}}


def test_no_key_is_lost_and_none_is_newly_required(released, api):
    old_api = released["api"]
    for method, path, old, new in operations(old_api, api):
        if schema := json_of(old.get("requestBody")):
            for fragment in fragments(schema, old_api):
                assert is_readable(fragment, json_of(new["requestBody"]), api), f"{method} {path}: {fragment}"
    sent = set(
        re.findall(r"schemas/([\w-]+)", str([old.get("requestBody") for *_, old, _ in operations(old_api, api)]))
    )
    for name, old in old_api["components"]["schemas"].items():
        if new := api["components"]["schemas"].get(name):
            assert old.get("properties", {}).keys() <= new.get("properties", {}).keys() or name.startswith("Body_"), (
                name
            )
            if name in sent or old.get("additionalProperties") is False:
                assert set(new.get("required", ())) <= set(old.get("required", ())), name


def test_results_files_name_only_the_runtimes_that_the_first_release_reads(released):
    """It refuses a results file with another. Store the nearest there, and the exact name under a key of the file."""
    old, new = (each["properties"]["runtime"] for each in (released["provenance"], Provenance.model_json_schema()))
    assert all(is_readable(runtime, old, None) for runtime in fragments(new, None))


class LaterColumn(Column):
    boost: float = 1


class LaterScoring(Scoring):
    score: LaterColumn
    extra_columns: tuple[LaterColumn, ...] = ()
    method: str = "absolute"


class LaterLeaderboard(LeaderboardSettings):
    medals: int = 0


class LaterPhase(PhaseSettings):
    scoring: LaterScoring | None = None
    leaderboard: LaterLeaderboard = LaterLeaderboard()


class LaterSettings(ChallengeSettings):
    secret: bool = False
    phases: tuple[LaterPhase, ...] = ()


def test_a_setting_that_the_client_does_not_know_keeps_its_value(monkeypatch):
    monkeypatch.setattr(older_clients, "ChallengeSettings", LaterSettings)
    monkeypatch.setitem(older_clients.RANKING_METHODS, "borda", "mean")
    columns = [{"title": name, "path": f"aggregates.{name}.mean", "boost": len(name)} for name in ("dice", "nsd", "hd")]
    scoring = {"score": columns[0], "extra_columns": columns[1:], "method": "borda"}
    phases = [
        {"slug": "a", "title": "A", "leaderboard": {"medals": 3, "blind": True}},
        {"slug": "b", "title": "B", "scoring": scoring},
    ]
    stored = LaterSettings(slug="c", title="C", secret=True, phases=phases)

    def applied(document, version=None):
        return keeping_unknown_settings(LaterSettings.model_validate(document), stored, version)

    exported = rewrite_for("GET", "/api/v1/challenges/c/settings")(stored.model_dump(mode="json"))
    assert "secret" not in exported and exported["phases"][1]["scoring"]["method"] == "mean"
    assert applied(exported).model_dump() == stored.model_dump()

    exported["phases"].reverse()
    old_scoring = exported["phases"][0]["scoring"]
    old_scoring |= {"method": "median", "extra_columns": old_scoring["extra_columns"][::-1]}
    edited = applied(exported | {"title": "Renamed", "phases": [*exported["phases"], {"slug": "n", "title": "N"}]})
    assert (edited.title, edited.secret, edited.phases[0].scoring.method) == ("Renamed", True, "median")
    assert [column.boost for column in edited.phases[0].scoring.columns] == [4, 2, 3]
    assert [phase.leaderboard.medals for phase in edited.phases] == [0, 3, 0]

    short = {"slug": "c", "title": "C", "phases": [{"slug": "a", "title": "A"}]}
    leaderboard = applied(short).phases[0].leaderboard
    assert (leaderboard.medals, leaderboard.blind) == (3, False)
    assert not applied(short | {"secret": False}).secret
    assert applied(short, "0.0.9").secret and not applied(short, metadata.version("fidopt")).secret
