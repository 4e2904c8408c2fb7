"""Keeps older clients working. fidopt 0.1 sends no version, and fails on a value or a setting that it does not know.

So a request without a version is answered in its terms. A new key needs no entry here: it is left out wherever 0.1
would refuse it. A new value of a closed set needs one below, and `tests/upgrade/test_older_clients.py` asks for it.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fidopt.contracts.challenges import ChallengeSettings
from fidopt.contracts.documents import parse_document
from fidopt.contracts.uploads import VERSION_HEADER

Rewrite = Callable[[Any], Any]

# What 0.1 gets for each value that came later. With no task, it uploads predictions as they are.
TASKS = {"detection": "segmentation", "classification": None}
CAUSES: dict[str, str] = {}
STATES = {"rejected": "failed"}
RANKING_METHODS = {"normalised": "mean"}

_VERSION = metadata.version("fidopt")


def _nearest(values: Mapping[Any, Any]) -> Rewrite:
    return lambda value: values.get(value, value)


def _object(only: str = "", **parts: Rewrite) -> Rewrite:
    """For an object or a list of them. `only` lists its keys where 0.1 refuses any other."""

    def rewrite(value: Any) -> Any:
        if not isinstance(value, dict):
            return value and [rewrite(each) for each in value]
        kept = [key for key in value if not only or key in only.split()]
        return {key: parts[key](value[key]) if key in parts else value[key] for key in kept}

    return rewrite


def _failures(counts: Mapping[str, int]) -> dict[str, int]:
    joined: Counter[str] = Counter()
    for cause, count in counts.items():
        joined[CAUSES.get(cause, cause)] += count
    return dict(joined)


def _socket(socket: dict[str, Any]) -> dict[str, Any]:
    """0.1 knows no folders, and a file's name must have a dot."""
    if socket.get("kind") != "folder":
        return socket
    return socket | {"kind": "file", "relative_path": f"{socket.get('relative_path')}.folder"}


def _sockets(sockets: Any) -> Any:
    return _object("slug kind relative_path optional")(sockets and list(map(_socket, sockets)))


_COLUMN = _object("title path error_path case_path order unit exclude_from_ranking")
_RESOURCES = _object("seconds memory_gb gpu")
_PHASE = _object(
    "slug title open accepts cases submission scoring leaderboard resources evaluator result_details baselines",
    cases=_object("dataset subset release_development folder inputs outputs", inputs=_sockets, outputs=_sockets),
    submission=_object(
        "time_zone opens_at closes_at instructions limit period_days attempts attempt_gpu_hours verified_only comments "
        "supplementary_file supplementary_url parent keep_fields"
    ),
    scoring=_object(
        "score extra_columns method decimals",
        score=_COLUMN,
        extra_columns=_COLUMN,
        method=_nearest(RANKING_METHODS),
        decimals=_nearest({None: 4}),
    ),
    leaderboard=_object("show publish blind"),
    resources=_RESOURCES,
    evaluator=_object("image truth sample failure_rejects resources", resources=_RESOURCES),
)
_SETTINGS = _object(
    "format slug title summary joining team_size pages phases combined_boards",
    pages=_object("slug title markdown"),
    phases=_PHASE,
    combined_boards=_object("slug title phases method"),
)
_RULES = _object(
    task=_nearest(TASKS),
    limits=_object("seconds memory_mb threads processes shared_memory_mb output_mb scratch_mb log_mb"),
)
_SUBMISSION = _object(state=_nearest(STATES), failures=_failures, cases=_object(cause=_nearest(CAUSES)))
_PHASE_STATUS = _object(files=_object("cases evaluator truth sample"))
_ANSWERS = {
    "PUT /challenges/*": _object(phases=_PHASE_STATUS),
    "GET /challenges/*/status": _object(phases=_PHASE_STATUS),
    "POST /challenges/*/phases/*/switch": _PHASE_STATUS,
    "GET /challenges/*/settings": _SETTINGS,
    "GET /datasets/*/draft": _SETTINGS,
    "GET /challenges/*/phases/*/rules": _RULES,
    "POST /challenges/*/phases/*/submissions": _SUBMISSION,
    "GET /submissions/*": _SUBMISSION,
    "GET /submissions": _object(state=_nearest(STATES)),
}
_ROUTES = {re.compile(route.replace(" ", " /api/v1").replace("*", "[^/]+")): each for route, each in _ANSWERS.items()}


def rewrite_for(method: str, path: str) -> Rewrite | None:
    """None where 0.1 can read today's answer as it is."""
    return next((each for route, each in _ROUTES.items() if route.fullmatch(f"{method} {path}")), None)


class OlderClients:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_unversioned = scope["type"] == "http" and VERSION_HEADER not in Headers(scope=scope)
        rewrite = rewrite_for(scope["method"], scope["path"]) if is_unversioned else None
        await self._app(scope, receive, _rewriting(send, rewrite) if rewrite else send)


def _rewriting(send: Send, rewrite: Rewrite) -> Send:
    held: list[Message] = []

    async def send_rewritten(message: Message) -> None:
        if not held and message.get("status") != 200:
            return await send(message)
        held.append(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            start, *parts = held
            body = json.dumps(rewrite(json.loads(b"".join(part["body"] for part in parts)))).encode()
            MutableHeaders(scope=start)["content-length"] = str(len(body))
            await send(start)
            await send(message | {"body": body})  # type: ignore[operator]
        return None

    return send_rewritten


def keeping_unknown_settings(
    sent: ChallengeSettings, stored: ChallengeSettings, client_version: str | None
) -> ChallengeSettings:
    """What a client sent, with the stored value of each setting that it does not know."""
    if client_version == _VERSION:
        return sent
    whole, stated = (sent.model_dump(mode="json", exclude_unset=each) for each in (False, True))
    held = stored.model_dump(mode="json")
    # A client that has a version states every setting that it knows.
    merged = _merged(whole, stated, held, _SETTINGS(held) if client_version is None else None)
    return parse_document(ChallengeSettings, merged, "With the stored settings that your fidopt does not know, this")


def _merged(sent: Any, stated: Any, held: Any, shown: Any) -> Any:
    """`stated` is `sent` without the defaults that filled it. `shown` is `held` as 0.1 reads it."""
    if isinstance(sent, dict) and isinstance(held, dict):
        stated, shown = stated or {}, shown or {}
        return {
            key: _merged(value, stated.get(key), held[key], shown.get(key))
            if key in stated or key in shown
            else held[key]
            for key, value in sent.items()
        }
    if isinstance(sent, list) and isinstance(held, list) and all(isinstance(each, dict) for each in sent + held):
        earlier = {_name(each): (each, shown and shown[at]) for at, each in enumerate(held)}
        return [
            _merged(each, stated and stated[at], *earlier.get(_name(each), (None, None)))
            for at, each in enumerate(sent)
        ]
    # An older value that stood for a later one has come back unchanged.
    return held if shown is not None and sent == shown else sent


def _name(item: Mapping[str, Any]) -> Any:
    return item.get("slug") or item.get("path")
