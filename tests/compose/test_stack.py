"""The site as `docker compose up` starts it. The tests share one stack."""

import json
import re
import shutil
import socket
import ssl
from contextlib import suppress

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.datasets import write_case
from tests.support.waiting import wait_for

PAIRS = "MSD_Hippocampus_Pairs"


def containers(stack, engine):
    found = engine.containers.list(all=True, filters={"label": f"com.docker.compose.project={stack.project}"})
    return {container.labels["com.docker.compose.service"]: container for container in found}


@pytest.mark.full
def test_the_readme_leads_from_real_cases_to_a_line_in_the_browser(stack, engine, real_data, page):
    shutil.copytree(real_data / "msd_hippocampus", stack.folder / "import" / "hippocampus")
    *_, logs, build, add_user = stack.documented("README.md", "Host a benchmark")
    name, password = re.search(r"Sign in as (\S+) with the password (\S+)", stack.run(logs)).groups()
    stack.run(build)
    token = stack.run(add_user).splitlines()[-1]
    wait_for(lambda: stack.lines(PAIRS), "the dataset's board", seconds=300)

    taking_part = "\n".join(stack.documented("README.md", "Take part"))
    # What the template's README gives for a machine without a registry, and the host's way to a package index.
    options = "--network host --build-arg BASE_IMAGE=fidopt-base --build-arg PIP_INDEX_URL"
    mine = f"{stack.project}-demons"
    try:
        script = taking_part.replace("docker build", f"docker build {options}").replace("my-algorithm", mine)
        assert "Rank 1" in stack.run(script, FIDOPT_TOKEN=token)
    finally:
        for image in engine.images.list(mine):
            for tag in image.tags:
                engine.images.remove(tag, force=True)

    lines = stack.lines(PAIRS)
    assert lines["identity"]["aggregates"]["dice"]["mean"] == 0.5321
    assert lines[mine]["aggregates"]["dice"]["mean"] > 0.7 and lines[mine]["failed_cases"] == 0
    page.goto(f"{stack.url}/sign-in")
    page.fill("[name=name]", name)
    page.fill("[name=password]", password)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("link", name="Leaderboards").first.click()
    page.locator(f"a[href='/c/benchmark/{PAIRS}']").click()
    expect(page.locator("table.board tr.first")).to_contain_text(mine)
    expect(page.get_by_text(f"{mine} beats identity in Dice.")).to_be_visible()
    expect(page.get_by_role("link", name="Analysis")).to_be_visible()


@pytest.mark.full
def test_five_commands_lead_from_a_folder_to_an_open_phase_with_baselines(stack):
    for number in range(2):
        write_case(stack.folder / "import" / "lungs" / f"case_{number:02}", "registration", number)
    commands = stack.documented("docs/organising.md", "From a folder of cases to an open phase")
    assert len(commands) <= 5
    assert "lungs/test is open." in stack.run("\n".join(commands))
    wait_for(lambda: stack.lines("lungs/test").keys() == {"identity", "demons"}, "the baselines", seconds=300)
    assert stack.lines("lungs/test")["demons"]["rank"] == 1


def test_only_the_worker_holds_the_engine_and_only_one_port_is_open(stack, engine):
    found = containers(stack, engine)
    mounts = {name: {each["Destination"]: each for each in one.attrs["Mounts"]} for name, one in found.items()}
    assert [name for name in found if "/var/run/docker.sock" in mounts[name]] == ["worker"]
    assert not mounts["worker"]["/import"]["RW"]
    assert [name for name, container in found.items() if any(container.ports.values())] == ["server"]
    assert "caddy" not in [row[-1].split()[0] for row in found["proxy"].top()["Processes"]]
    # Only with this policy does a container that was stopped in good order come back after a reboot.
    assert {one.attrs["HostConfig"]["RestartPolicy"]["Name"] for one in found.values()} == {"unless-stopped"}
    assert found["proxy"].status == "running" and found["proxy"].attrs["RestartCount"] == 0
    for name in ("server", "worker"):
        assert "root" not in {row[0] for row in found[name].top()["Processes"] if "docker-init" not in row[-1]}


def test_the_overrides_fit_the_file(stack):
    files = "-f docker-compose.yml -f docker-compose.gpu.yml -f docker-compose.workers.yml"
    merged = stack.run(f"docker compose {files} config --format json", FIDOPT_DATABASE_BIND="127.0.0.1")
    services = json.loads(merged)["services"]
    assert services["worker"]["environment"]["FIDOPT_GPUS"] == "0"
    assert services["worker"]["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    assert services["database"]["ports"][0]["host_ip"] == "127.0.0.1"


@pytest.mark.full
def test_the_demo_loads_into_a_running_site(stack):
    stack.run("docker compose run --rm worker fidopt demo --load")
    for task in ("registration", "segmentation", "synthesis"):
        wait_for(lambda task=task: len(stack.lines(f"demo/{task}")) >= 2, f"the {task} baselines", seconds=600)


def test_new_containers_keep_the_secrets_and_print_no_sign_in(stack):
    token = stack.run("docker compose run --rm server fidopt admin add-user keeper").splitlines()[-1]
    stack.run("docker compose down --timeout 1 && docker compose up -d")
    stack.wait_until_ready()
    assert "Sign in as" not in stack.run("docker compose logs server")
    assert (
        httpx.get(f"{stack.url}/api/v1/account", headers={"Authorization": f"Bearer {token}"}).json()["name"]
        == "keeper"
    )


@pytest.mark.full
def test_the_documented_backup_restores_into_a_new_installation(stack):
    page = (stack.folder / "docs" / "operations.md").read_text()
    backup, restore = re.findall(r"```sh\n(.*?)```", page.split("## Backup and restore")[1], re.DOTALL)[:2]
    token = stack.run("docker compose run --rm server fidopt admin add-user saved").splitlines()[-1]
    lines = stack.lines("lungs/test")
    stack.run(f"{backup}docker compose down --volumes --timeout 1\n{restore}")
    stack.wait_until_ready()
    assert httpx.get(f"{stack.url}/api/v1/account", headers={"Authorization": f"Bearer {token}"}).is_success
    wait_for(lambda: stack.lines("lungs/test") == lines, "the same board")
    assert "FAILED" not in stack.run("docker compose run --rm worker fidopt doctor")


@pytest.mark.full
def test_a_domain_turns_https_on(stack):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", 443))
        except OSError:
            pytest.skip("needs port 443 free")
    stack.run("docker compose up -d", FIDOPT_DOMAIN="localhost", FIDOPT_TLS="internal")
    stack.wait_until_ready()
    authority = "docker compose exec -T proxy find /data -name root.crt -exec cat {} +"
    trust = ssl.create_default_context(cadata=wait_for(lambda: stack.run(authority), "the certificate"))

    def sign_in_page():
        with suppress(httpx.TransportError):
            return httpx.get("https://localhost/sign-in", verify=trust)

    assert "secure" in wait_for(sign_in_page, "the proxy").headers["set-cookie"].lower()
