import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import yaml

from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import find_method
from fidopt.contracts.runs import Limits
from fidopt.corpus.build import build_dataset
from fidopt.local.results import read_results
from fidopt.local.run import RunOptions, run_dataset
from tests.support.commands import fidopt, refused
from tests.support.datasets import build_simulated, write_case
from tests.support.waiting import wait_for

COPY = 'cp "$1" "$2/SYN.nii.gz"'
BY_TURN = """
    echo >> {calls}
    case $(wc -l < {calls}) in
    {branches}
    *) cp "$1" "$2/SYN.nii.gz" ;;
    esac
"""


def by_turn(calls, *turns):
    """A synthesis that counts its calls, and behaves as told on the first ones."""
    branches = " ".join(f"{number}) {turn} ;;" for number, turn in enumerate(turns, 1))
    return BY_TURN.format(calls=calls, branches=branches)


def test_each_failure_is_recorded_with_its_cause_and_the_rest_go_on(workspace, add_method):
    build_simulated("synthesis", cases=6)
    turns = (
        "echo no licence file >&2; exit 3",
        "sleep 600",
        """exec "$FIDOPT_PYTHON" -c "import time; held = b'x' * 2**29; time.sleep(600)" """,
        'touch "$2/syn.nii"',
        'echo text > "$2/SYN.nii.gz"',
        f'echo "$FIDOPT_THREADS threads"; touch "$2/notes.txt"; {COPY}',
    )
    add_method("moody", by_turn(workspace / "calls", *turns), task="synthesis")

    printed = fidopt("run", "moody", "tiny_synthesis", "--timeout", "4", "--memory", "100M", "--threads", "1")

    folder = workspace / "results" / "bench" / "moody"
    rows = json.loads((folder / "tiny_synthesis.json").read_text())
    crashed, hung, _, silent, _, good = rows["case"].values()
    causes = ["crashed", "timed-out", "out-of-memory", "no-output", "invalid-output"]
    assert [row.get("cause") for row in rows["case"].values()] == [*causes, None]
    assert printed.stdout.endswith(f"5 of 6 cases failed: {', '.join(f'1 {cause}' for cause in causes)}.\n")
    assert "[6/6] case_05" in printed.stderr
    assert "no licence file" in crashed["error"]
    assert silent["error"] == "Expected /output/SYN.nii.gz. /output holds 'syn.nii'."
    assert hung["seconds"] > 2 > good["seconds"] > 0
    assert crashed["mae"] > 0 and rows["aggregates"]["mae"]["count"] == 6

    kept = folder / "tiny_synthesis.cases" / "case_05"
    assert [file.name for file in (kept / "output").iterdir()] == ["SYN.nii.gz"]
    assert (kept / "stdout.log").read_text() == "1 threads\n"
    provenance = rows["provenance"]
    assert (provenance["version"], provenance["licence"], provenance["runtime"]) == ("1.2", "MIT", "process")
    assert provenance["limits"].items() >= {"seconds": 4, "memory_mb": 100, "threads": 1}.items()
    assert provenance["hardware"]["cores"] == os.cpu_count()
    settings = yaml.safe_load((folder / "tiny_synthesis.evaluation.yml").read_text())
    assert (settings["dynamic_range"], settings["scorer"]) == (4095, provenance["scorer"])
    assert settings["cases"][0]["files"]["target"] == "$WORK/truth/case_00/truth/target.ome.zarr"
    assert not list((workspace / "cache" / "scratch").glob("work-*"))


def test_a_killed_run_resumes_with_its_finished_cases(workspace, add_method):
    dataset = build_simulated("synthesis")
    calls = workspace / "calls"
    add_method("slow", by_turn(calls, COPY, "sleep 600"), task="synthesis")
    with subprocess.Popen([sys.executable, "-m", "fidopt", "run", "slow", dataset.name]) as first:
        try:
            wait_for(lambda: calls.exists() and len(calls.read_text()) == 2, "the second case")
            with pytest.raises(Refusal, match="Another run"):
                run_dataset(find_method("slow"), dataset, RunOptions())
        finally:
            first.send_signal(signal.SIGKILL)

    rows = run_dataset(find_method("slow"), dataset, RunOptions()).rows

    assert len(calls.read_text()) == 4
    assert [row["status"] for row in rows.case.values()] == ["ok"] * 3
    assert not list((workspace / "cache" / "scratch").glob("work-*"))


def test_a_case_runs_again_only_when_its_result_could_differ(workspace, add_method, monkeypatch):
    monkeypatch.setattr("fidopt.local.run.score_and_record", lambda *arguments: None)
    dataset = build_simulated("synthesis", cases=2)
    calls = workspace / "calls"
    script = by_turn(calls, "exit 1", COPY, "exit 1")
    add_method("counted", script, task="synthesis", variants={"v": {"settings": "a", "source": "a paper"}})

    def runs(name="counted", **options):
        before = len(calls.read_text()) if calls.exists() else 0
        run_dataset(find_method(name), dataset, RunOptions(**options))
        return len(calls.read_text()) - before

    assert [runs(), runs(), runs(rerun="failed")] == [2, 0, 1]
    assert [runs(limits=Limits(seconds=7200)), runs()] == [1, 0]
    assert [runs(rerun="all"), runs("counted@v")] == [2, 2]

    add_method("counted", script, task="synthesis", title="Renamed", variants={"v": {"settings": "b", "source": "x"}})
    assert [runs(), runs("counted@v")] == [0, 2]

    dataset = build_simulated("synthesis", cases=2, truth={"dynamic_range": 3000})
    assert runs() == 0
    write_case(workspace / "datasets" / dataset.name / "case_01", "synthesis", seed=99)
    dataset = build_dataset(dataset.name)
    assert runs() == 1

    (workspace / "results/bench/counted/tiny_synthesis.cases/case_00/output/SYN.nii.gz").write_bytes(b"improved")
    assert runs() == 1
    add_method("counted", script + "# edited", task="synthesis")
    assert [runs(), runs(limits=Limits(threads=1))] == [2, 2]
    runs(limits=Limits(threads=1, seconds=1e-4))
    record = json.loads((workspace / "results/bench/counted/tiny_synthesis.cases/case_00/run.json").read_text())
    assert record["limits"]["seconds"] == 1e-4


def test_a_variant_is_kept_apart_and_unranked(workspace, add_method):
    dataset = build_simulated("synthesis", cases=1)
    add_method("copy", COPY, task="synthesis", variants={"fast": {"settings": "levels=1", "source": "a paper"}})
    run_dataset(find_method("copy@fast"), dataset, RunOptions())

    [result] = read_results(dataset.name)
    assert result.path == workspace / "results" / "bench" / "copy@fast" / "tiny_synthesis.json"
    assert (result.rows.provenance.settings, "variant" in result.rows.provenance.unranked_reason) == ("levels=1", True)
    assert result.evaluation().dataset == dataset.name

    result.path.write_text('{"format": 2}')
    with pytest.raises(Refusal, match="Upgrade fidopt"):
        read_results(dataset.name)


def test_a_method_is_not_run_where_it_does_not_apply(workspace):
    build_simulated("synthesis", cases=1)
    assert "it is a registration method" in refused("run", "identity", "tiny_synthesis")
    assert not (workspace / "results").exists()


THRESHOLD = """
    import json, sys
    from pathlib import Path
    from fidopt.imaging.geometry import Volume
    from fidopt.imaging.nifti import read_nifti, write_nifti
    image = read_nifti(Path(sys.argv[1]))
    write_nifti(Path(sys.argv[2], "SEG.nii.gz"), Volume(image.read() > 100, image.grid))
    Path(sys.argv[2], "terminology.json").write_text('{"1": "spleen"}')
"""


def test_geometry_compares_both_segmentations_and_its_failure_costs_only_its_columns(add_method, monkeypatch):
    from fidopt.imaging.volumes import open_volume

    dataset = build_simulated("synthesis", cases=1, truth={"geometry": True})
    add_method("copy", COPY, task="synthesis")
    segment = 'exec "$FIDOPT_PYTHON" "$(dirname "$0")/segment.py" "$@"'
    add_method("threshold", segment, files={"segment.py": THRESHOLD}, task="segmentation")
    add_method("broken", "exit 1", task="segmentation")

    def aggregates(segmenter):
        monkeypatch.setenv("FIDOPT_GEOMETRY_METHOD", segmenter)
        return run_dataset(find_method("copy"), dataset, RunOptions()).rows.aggregates

    synthetic, real = (open_volume(dataset.cases[0].files[role]).read() > 100 for role in ("image", "target"))
    dice = 2 * np.sum(synthetic & real) / (synthetic.sum() + real.sum())
    assert aggregates("threshold")["geometry_dice"]["mean"] == pytest.approx(dice) != 0
    assert list(aggregates("broken")) == ["mae", "psnr", "ssim"]


@pytest.mark.full
def test_no_registration_on_the_real_hippocampus_pairs(workspace, real_data):
    fidopt("build", "MSD_Hippocampus_Pairs", "--from", real_data / "msd_hippocampus")
    assert "dice     0.532055" in fidopt("run", "identity", "MSD_Hippocampus_Pairs").stdout
