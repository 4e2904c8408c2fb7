import pytest

from tests.organising.hosts import Host
from tests.support.containers import images  # noqa: F401
from tests.support.releases import first_release  # noqa: F401
from tests.support.servers import start_server


@pytest.fixture
def host(workspace):
    with Host(workspace / "server") as made:
        yield made


@pytest.fixture(params=["sqlite", "postgres"])
def either_host(request, workspace):
    database = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    with Host(workspace / "server", database) as made:
        yield made


@pytest.fixture(scope="package")
def server(engine, tmp_path_factory):
    """A real server and worker with Docker. `admin` and `team` are the variables of two accounts' commands."""
    with start_server(tmp_path_factory.mktemp("hosting"), runtime="docker") as started:
        started.admin = started.env | {"FIDOPT_TOKEN": started.token("host", admin=True, password="a long password")}
        started.team = started.env | {"FIDOPT_TOKEN": started.token("team-a")}
        started.wait_for_workers(1)
        yield started
