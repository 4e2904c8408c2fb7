import locale
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.needs import require

ROOT = Path(__file__).resolve().parent.parent

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

QUICK = ("tests/boards/", "tests/corpus/", "tests/scoring/", "tests/test_")
SLOW_FILES = ("tests/boards/test_local.py", "tests/boards/test_simulation.py", "tests/corpus/test_commands.py")
SLOW_FIXTURES = {"engine", "browser", "postgres", "s3", "real_data"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        needs_little = SLOW_FIXTURES.isdisjoint(item.fixturenames) and not item.get_closest_marker("full")
        if item.nodeid.startswith(QUICK) and not item.nodeid.startswith(SLOW_FILES) and needs_little:
            item.add_marker(pytest.mark.quick)


@pytest.fixture(autouse=True)
def _keep_locale():
    """ITK's DICOM and VTK code leaves the whole process in the C locale, where Python's default encoding is ASCII."""
    before = locale.setlocale(locale.LC_CTYPE)
    yield
    locale.setlocale(locale.LC_CTYPE, before)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images, which are read in place and are no part of the project."""
    folder = Path(os.environ.get("FIDOPT_TEST_DATA", ROOT.parent / "shared" / "data"))
    require(folder.is_dir(), f"the real images in {folder} (or FIDOPT_TEST_DATA)")
    return folder


@pytest.fixture(scope="session")
def engine():
    """A client of the Docker engine."""
    import docker

    try:
        client = docker.from_env(timeout=600)
        client.ping()
    except docker.errors.DockerException:
        client = None
    require(client, "a Docker engine")
    return client


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require(chromium, "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A browser page that fails its test on a console error or a request that would leave this machine."""
    context = browser.new_context()
    page = context.new_page()
    page.problems = []

    def refuse_outside(route):
        page.problems.append(f"outside request: {route.request.url}")
        route.abort()

    context.route(lambda url: not url.startswith(("http://127.0.0.1", "http://localhost", "file:")), refuse_outside)
    page.on("console", lambda message: message.type == "error" and page.problems.append(message.text))
    page.on("pageerror", lambda error: page.problems.append(str(error)))
    yield page
    context.close()
    assert page.problems == []


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty current folder with a corpus of its own, in which programs run as local processes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FIDOPT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("FIDOPT_DEV", str(tmp_path / "dev"))
    monkeypatch.setenv("FIDOPT_RUNTIME", "process")
    return tmp_path


@pytest.fixture(scope="session")
def postgres():
    from tests.support.services import Postgres

    with closing(Postgres()) as service:
        yield service


@pytest.fixture(scope="session")
def s3():
    from tests.support.services import S3

    with closing(S3()) as service:
        yield service
