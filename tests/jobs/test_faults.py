import pytest

from benchmarks import load
from benchmarks.fault_injection import CRASHES, FAULTS, cluster_of
from benchmarks.faults import EVALUATOR, trial


def test_every_submission_ends_with_its_score_whatever_is_killed_or_frozen(
    tmp_path, postgres, s3, engine, shifter_image
):
    with cluster_of(tmp_path, postgres, s3, engine) as cluster:
        size = {"submissions": 6, "faults": 6, "shifts": 1}
        facts, problems = trial(cluster, engine, shifter_image, **size, kinds=CRASHES, backup=False)

    assert facts["faults"] == 6 and problems == dict.fromkeys(problems, 0)
    # The workers share no disk with the server, and each has fetched the cases at most once.
    assert not (tmp_path / "server" / "files").exists()
    assert [len(list(cache.glob("cases-*/"))) for cache in tmp_path.glob("worker-*/scratch/cache")] == [1, 1]


@pytest.mark.full
def test_nothing_is_lost_through_every_kind_of_fault_and_a_backup_restores(
    tmp_path, postgres, s3, engine, images, shifter_image
):
    with cluster_of(tmp_path, postgres, s3, engine, disks=True) as cluster:
        size = {"submissions": 5 * len(FAULTS), "faults": len(FAULTS)}
        facts, problems = trial(cluster, engine, shifter_image, **size, evaluator=images.python(EVALUATOR))
    assert facts["faults"] == len(FAULTS) and "backup" in facts
    assert problems == dict.fromkeys(problems, 0)


@pytest.mark.full
def test_a_crowd_on_postgresql_gets_no_500(tmp_path, postgres):
    figures = load.trial(tmp_path, postgres, users=60, seconds=20, pause=0)
    assert figures["answers"].keys() <= {200, 204, 503} and figures["answers"][200] > 300
    assert sum(figures["submissions held"].values()) == figures["submissions sent"] > 0
