"""The manual's recipe for TLS, on a real PostgreSQL."""

import os
import subprocess
from contextlib import closing

import psycopg

from tests.organising.test_docs import blocks
from tests.support.servers import Server
from tests.support.services import Postgres
from tests.support.waiting import wait_for


def test_after_the_recipe_a_worker_connects_only_with_tls_and_only_to_that_server(tmp_path):
    (recipe,) = [text for text in blocks("clusters.md", "sh") if "openssl" in text]
    with closing(Postgres()) as postgres:
        url = postgres.new_database().replace("127.0.0.1", "localhost")
        as_its_user = "setpriv --reuid nobody" if postgres.run_as else ""
        script = recipe.replace("docker compose exec -T -u postgres database", f"env -C / {as_its_user}")
        env = {"HOST": "localhost", "PGDATA": postgres.folder / "data", "PATH": f"{postgres.programs}:{os.defpath}"}
        subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, check=True, capture_output=True)
        verified = f"{url}?sslmode=verify-full&sslrootcert={tmp_path / 'database.crt'}"

        def refusal(address):
            try:
                psycopg.connect(address).close()
            except psycopg.OperationalError as error:
                return str(error)

        assert "no encryption" in wait_for(lambda: refusal(f"{url}?sslmode=disable"), "the new settings")
        assert "does not match host name" in refusal(verified.replace("localhost", "127.0.0.1", 1))
        with closing(Server(tmp_path / "site", env={"FIDOPT_DATABASE_URL": verified})) as server:
            server.add_worker()
            server.wait_for_workers(1)
