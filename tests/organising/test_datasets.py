"""Which datasets can be seen, and by whom."""

import shutil

from fidopt.corpus.build import build_dataset
from fidopt_server.work.phases import start_challenges
from tests.organising.hosts import challenge_of


def rules(host, target):
    challenge, phase = target.split("/")
    return host.visitor.get(f"/api/v1/challenges/{challenge}/phases/{phase}/rules")


def test_the_benchmark_follows_the_corpus_without_a_restart(either_host, workspace):
    host = either_host
    assert rules(host, "benchmark/Spleens").status_code == 404
    host.build("Spleens", spdx="CC-BY-4.0")
    offered = rules(host, "benchmark/Spleens").json()
    assert (offered["closed"], offered["accepts"]) == (None, "both")
    assert offered["cases"] == ["case_00", "case_01", "case_02"]
    assert host.status("Spleens", "benchmark")["baselines"] == {"empty": "queued"}

    shutil.rmtree(workspace / "data" / "Spleens")
    host.settle()
    assert rules(host, "benchmark/Spleens").status_code == 404
    host.build("Spleens", spdx="CC-BY-4.0")
    assert rules(host, "benchmark/Spleens").json()["closed"] is None


def test_a_restart_stores_nothing_again(host):
    host.build("Spleens", spdx="CC0-1.0")
    stored, log = set(host.site.files.keys()), host.log()
    start_challenges(host.site)
    assert rules(host, "benchmark/Spleens").json()["closed"] is None
    host.settle()
    assert (set(host.site.files.keys()), host.log()) == (stored, log)


def test_a_damaged_dataset_does_not_hide_the_others(host, workspace):
    (workspace / "data" / "broken").mkdir(parents=True)
    host.build("Livers", spdx="CC0-1.0")
    for file in (workspace / "data" / "Livers").glob("*.json"):
        (workspace / "data" / "broken" / file.name).write_text("{")
    host.build("Spleens", spdx="CC0-1.0")
    assert [rules(host, f"benchmark/{name}").status_code for name in ("broken", "Livers", "Spleens")] == [404, 200, 200]


def test_a_dataset_that_is_not_open_is_invisible_until_it_is_given(host):
    host.build("hidden")
    host.build("Shared_NC", spdx="CC-BY-NC-4.0")
    for name in ("hidden", "Shared_NC"):
        assert rules(host, f"benchmark/{name}").status_code == 404
        assert host.visitor.get(f"/datasets/{name}").status_code == 404
    assert "Shared_NC" not in host.visitor.get("/").text + host.visitor.get("/c/benchmark").text
    host.apply(challenge_of())
    assert rules(host, "liver/test").json()["closed"] is None


def test_a_challenges_dataset_leaves_the_benchmark_with_those_that_share_its_images(host, workspace):
    host.build("Pairs", "registration", spdx="CC0-1.0")
    (derived := workspace / "datasets" / "Sides").mkdir()
    (derived / "dataset.json").write_text('{"from": {"dataset": "Pairs", "images": ["fixed"]}}')
    build_dataset(str(derived))
    host.build("Other", spdx="CC0-1.0")

    def offered():
        return [name for name in ("Pairs", "Sides", "Other") if rules(host, f"benchmark/{name}").is_success]

    assert offered() == ["Pairs", "Sides", "Other"]
    host.apply(challenge_of({"cases": {"dataset": "Sides"}}))
    assert offered() == ["Other"]

    take_back = {"dataset": "Sides", "take_back": "true"}
    assert "uses Sides" in host.admin.post("/manage/liver/datasets", data=take_back).text
    host.apply(challenge_of(phases=[]))
    host.admin.post("/manage/liver/datasets", data=take_back)
    assert offered() == ["Pairs", "Sides", "Other"]


def test_only_an_admin_creates_a_challenge_or_gives_it_a_dataset(either_host):
    host = either_host
    host.build("hidden")
    helper = host.account("helper")
    assert host.try_apply(challenge_of(phases=[]), helper).status_code == 403
    host.apply(challenge_of(phases=[]))
    host.admin.post("/manage/liver/people", data={"name": "helper", "role": "organiser"})
    assert host.try_apply(challenge_of(phases=[], slug="another"), helper).status_code == 403
    assert helper.post("/manage/liver/datasets", data={"dataset": "hidden"}).status_code == 403
    assert "hidden</" not in helper.get("/manage/liver").text

    unknown = host.refusal(challenge_of({"cases": {"dataset": "absent"}}), helper)
    assert host.refusal(challenge_of(), helper) == unknown.replace("absent", "hidden")
    host.admin.post("/manage/liver/datasets", data={"dataset": "hidden"})
    host.apply(challenge_of(), helper)
    assert host.status()["open"]


def test_an_admin_may_change_the_benchmarks_limits_but_not_its_cases(host):
    host.build("Spleens", spdx="CC0-1.0")
    host.build("hidden")
    settings = host.admin.get("/api/v1/challenges/benchmark/settings").json()
    (phase,) = settings["phases"]
    host.apply(settings | {"phases": [phase | {"resources": {"seconds": 7}}]})
    host.build("Livers", spdx="CC0-1.0")
    assert rules(host, "benchmark/Spleens").json()["limits"]["seconds"] == 7
    assert "one for each open dataset" in host.refusal(settings)
    settings = host.admin.get("/api/v1/challenges/benchmark/settings").json()
    settings["phases"][0]["cases"]["dataset"] = "hidden"
    assert "has not been given" in host.refusal(settings)
