"""What docs/stability.md promises, compared with what the first release really offered."""

import ast
import pkgutil
import re

from fidopt_server.web.access import declared_rules
from fidopt_server.web.app import create_app
from tests.conftest import ROOT

COPIED = ("methods", "datasets", "algorithm-template", "evaluator-template")
METRICS = ("label_overlap", "warped_label_overlap", "landmark_errors", "field_regularity", "image_similarity")

# These scripts run in both releases.
PARAMETERS = """
import inspect, pkgutil
def parameters(thing):
    if not callable(thing) or isinstance(thing, type) and issubclass(thing, Exception):
        return []
    return [[p.name, p.kind.name, p.default is p.empty] for p in inspect.signature(thing).parameters.values()]
answer = {name: parameters(pkgutil.resolve_name(name)) for name in given}
"""
COMMANDS = """
import typer
from fidopt.cli.main import app
def walk(command, path):
    yield path
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for name in command.list_commands(None) if hasattr(command, "list_commands") else ():
        yield from walk(command.get_command(None, name), f"{path} {name}")
answer = list(walk(typer.main.get_command(app), "fidopt"))
"""


def evaluate_here(script, given=None):
    exec(script, names := {"given": given})
    return names["answer"]


def names_imported_under(root):
    """As `module:name`."""
    trees = (ast.parse(path.read_text("utf-8")) for folder in COPIED for path in (root / folder).rglob("*.py"))
    imports = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    return {f"{node.module}:{each.name}" for node in imports if node.module.startswith("fidopt") for each in node.names}


def test_what_copied_scripts_import_can_be_called_as_before(first_release):
    names = sorted(names_imported_under(first_release.source)) + [f"fidopt_evaluation.metrics:{n}" for n in METRICS]
    assert "fidopt.adapters.calls:registration_call" in names
    before, now = first_release.evaluate(PARAMETERS, names), evaluate_here(PARAMETERS, names)
    for name in names:
        old, new = ([each[0] for each in found[name] if each[1] != "KEYWORD_ONLY"] for found in (before, now))
        assert new[: len(old)] == old, name
        assert {each[0] for each in before[name]} <= {each[0] for each in now[name]}, name
        assert {each[0] for each in now[name] if each[2]} <= {each[0] for each in before[name] if each[2]}, name


def test_the_manual_lists_what_the_shipped_scripts_import():
    rows = re.findall(r"^\| `(fidopt[\w.]+)` \| (.*) \|$", (ROOT / "docs/stability.md").read_text("utf-8"), re.M)
    listed = {f"{module}:{name}" for module, names in rows for name in re.findall(r"`(\w+)`", names)}
    assert names_imported_under(ROOT) <= listed
    assert all(pkgutil.resolve_name(name) is not None for name in listed)


def test_every_command_and_option_is_still_there(first_release):
    before = set(first_release.evaluate(COMMANDS))
    assert {"fidopt submit --try-out", "fidopt admin backup"} <= before
    assert before - set(evaluate_here(COMMANDS)) == set()


def test_every_page_and_api_route_is_still_there(first_release):
    script = """
from fidopt_server.app import create_app
from fidopt_server.web.access import declared_rules
answer = list(declared_rules(create_app(None)))
"""

    def addresses(routes):
        kept = ((method, path) for method, path in routes if method == "GET" or path.startswith("/api/"))
        return {(method, re.sub(r"{.*?}", "*", path)) for method, path in kept}

    before = addresses(first_release.evaluate(script))
    assert ("GET", "/c/*/*") in before
    assert before - addresses(declared_rules(create_app(None))) == set()
