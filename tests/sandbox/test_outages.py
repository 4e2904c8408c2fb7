"""The engine goes away under a running container."""

import os
import signal
import tempfile
import threading
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import docker
import pytest

from fidopt.contracts.runs import Cause
from fidopt.sandbox.base import SandboxFault
from fidopt.sandbox.docker import containers as docker_containers
from fidopt.sandbox.docker.building import ensure_base_image
from fidopt.sandbox.docker.runtime import DockerSandbox
from tests.sandbox.conftest import Bench
from tests.support.containers import containers_of
from tests.support.engines import CurrentEngine
from tests.support.needs import require
from tests.support.relays import relay_to_engine
from tests.support.waiting import wait_for

RUNS_ON = "(OUTPUT / 'started').touch(); time.sleep(300)"


@contextmanager
def relayed(engine, image, folder, monkeypatch):
    with relay_to_engine(engine) as relay:
        monkeypatch.setenv("DOCKER_HOST", f"unix://{relay.server_address}")
        owner = f"test-{uuid.uuid4().hex}"
        try:
            yield Bench(DockerSandbox(owner), owner, folder, image), relay
        finally:
            for container in containers_of(engine, owner):
                engine.api.remove_container(container, force=True)


def once_started(bench, action):
    """A `cancelled` callback that does something once, when the program runs."""
    pending = [action]

    def cancelled():
        if pending and any(bench.root.glob("*/output/started")):
            pending.pop()()

    return cancelled


@pytest.mark.parametrize("by", ["itself", "remove_orphans"])
def test_a_container_is_removed_when_the_engine_is_back(engine, tmp_path, monkeypatch, by):
    monkeypatch.setattr(docker_containers, "_RETRY_SECONDS", 0.1 if by == "itself" else 300)
    with relayed(engine, ensure_base_image(), tmp_path, monkeypatch) as (bench, relay):
        with pytest.raises(SandboxFault):
            bench.run(RUNS_ON, cancelled=once_started(bench, relay.go_down))
        [survivor] = containers_of(engine, bench.owner)
        assert engine.containers.get(survivor).status == "running"
        relay.is_down = False
        if by == "remove_orphans":
            DockerSandbox(bench.owner).remove_orphans()
        wait_for(lambda: not containers_of(engine, bench.owner), "its removal")


def test_a_container_long_past_its_time_limit_is_anybodys_orphan(containers, engine, monkeypatch):
    monkeypatch.setattr(docker_containers, "_EXPIRY_MARGIN_SECONDS", -1000)
    with pytest.raises(SandboxFault):
        containers.run(RUNS_ON, cancelled=once_started(containers, DockerSandbox("test-another").remove_orphans))


def test_a_stop_from_outside_is_not_the_programs_crash(containers, engine):
    def stop():
        engine.api.kill(*containers_of(engine, containers.owner), signal.SIGTERM)

    with pytest.raises(SandboxFault, match="stopped from outside"):
        containers.run(RUNS_ON, cancelled=once_started(containers, stop))
    assert containers.run("os.kill(os.getpid(), 15)").cause is Cause.CRASHED


def test_an_image_is_not_blamed_when_the_engine_once_fails_to_start_it(containers, engine, monkeypatch):
    start, errors = type(engine.api).start, [docker.errors.APIError("containerd is restarting")]

    def fail_once(client, container):
        if errors:
            raise errors.pop()
        start(client, container)

    monkeypatch.setattr(type(engine.api), "start", fail_once)
    assert containers.run("print('ran')").stdout == "ran\n"


@pytest.mark.full
def test_a_program_that_ends_in_time_is_not_blamed_for_a_slow_engine(engine, tmp_path, monkeypatch):
    with relayed(engine, ensure_base_image(), tmp_path, monkeypatch) as (bench, relay):

        def stall():
            relay.flowing.clear()
            next(bench.root.glob("*/output")).joinpath("go").touch()
            time.sleep(11)
            threading.Timer(1, relay.flowing.set).start()

        script = "(OUTPUT / 'started').touch()\nwhile not (OUTPUT / 'go').exists(): time.sleep(0.05)"
        assert bench.run(script, seconds=10, cancelled=once_started(bench, stall)).cause is None


@pytest.mark.full
def test_a_restart_of_a_real_engine_is_our_fault_and_leaves_nothing(engine, tmp_path, monkeypatch):
    require(os.geteuid() == 0, "root, to start a second Docker engine")
    image = ensure_base_image()
    with tempfile.TemporaryDirectory() as folder, closing(CurrentEngine(Path(folder))) as second:
        client = docker.DockerClient(second.address, timeout=600)
        client.images.load(engine.api.get_image(image))
        with relayed(client, image, tmp_path, monkeypatch) as (bench, relay):

            def restart():
                relay.flowing.clear()
                second.close()
                second.start()
                relay.flowing.set()

            with pytest.raises(SandboxFault):
                bench.run(RUNS_ON, seconds=280, cancelled=once_started(bench, restart))
            wait_for(lambda: not containers_of(client, bench.owner), "its removal")
            assert bench.run("print('again')").stdout == "again\n"
