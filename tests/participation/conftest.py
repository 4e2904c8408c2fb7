import os
from unittest import mock

import pytest

from fidopt_server.settings import ServerSettings
from fidopt_server.site import open_site
from fidopt_server.web.rates import Rates
from fidopt_server.work.phases import start_challenges
from tests.participation.sites import LocalSite, listening
from tests.support.challenges import settle
from tests.support.containers import images  # noqa: F401
from tests.support.datasets import build_simulated
from tests.support.servers import start_server


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """The variables of a corpus with an open dataset and two private ones."""
    root = tmp_path_factory.mktemp("corpus")
    variables = {"FIDOPT_DATA": str(root / "data"), "FIDOPT_DEV": str(root / "dev")}
    with mock.patch.dict(os.environ, variables):
        build_simulated("registration", "open_registration", root=root, seed=1)
        for seed, task in enumerate(("registration", "segmentation"), 2):
            build_simulated(task, f"private_{task}", development=2, root=root, seed=seed, spdx="LicenseRef-private")
    return variables


@pytest.fixture(autouse=True)
def environment(corpus, tmp_path, monkeypatch):
    """No test may find a real account's token, or a real server."""
    for name in ("HF_TOKEN", "HF_TOKEN_PATH", "FIDOPT_TOKEN", "FIDOPT_URL"):
        monkeypatch.delenv(name, raising=False)
    for name, value in (corpus | {"HF_HOME": str(tmp_path / "huggingface")}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def open_local_site(corpus, tmp_path_factory):
    sites = []

    def opened(**settings):
        with mock.patch.dict(os.environ, corpus):
            sites.append(site := open_site(ServerSettings(server=tmp_path_factory.mktemp("site"), **settings)))
            start_challenges(site)
            settle(site)
        return LocalSite(site)

    yield opened
    for site in sites:
        site.close()


@pytest.fixture(scope="session")
def shared_site(open_local_site):
    return open_local_site()


@pytest.fixture
def local(shared_site):
    """Shared, so a test makes its own challenge and accounts."""
    shared_site.app.state.rates = Rates()
    return shared_site


@pytest.fixture(scope="session")
def address(shared_site):
    with listening(shared_site.app) as url:
        yield url


@pytest.fixture
def configure(local, monkeypatch):
    """Changes the shared site's settings for one test."""

    def change(**settings):
        monkeypatch.setattr(local.site, "settings", ServerSettings(**dict(local.site.settings) | settings))

    return change


@pytest.fixture(scope="session")
def server(corpus, tmp_path_factory):
    """A real one, whose worker scores predictions in local processes."""
    with start_server(tmp_path_factory.mktemp("server"), env=corpus) as started:
        yield started


@pytest.fixture(scope="session")
def docker_server(corpus, engine, tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("docker-server"), runtime="docker", env=corpus) as started:
        started.wait_for_workers(1)
        yield started
