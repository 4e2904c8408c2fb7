import pytest

from benchmarks.simulate_ranking import Classifiers, Design, mean_coverage, simulate, simulate_classifiers

FULL = pytest.mark.full


@pytest.mark.parametrize(
    ("design", "trials"),
    [
        (Design(3, 15, gap=0, metrics=2), 300),
        pytest.param(Design(2, 80, gap=0), 1000, marks=FULL),
        pytest.param(Design(30, 25, gap=0), 200, marks=FULL),
    ],
)
def test_equal_methods_are_seldom_told_apart(design, trials):
    two_standard_errors = 2 * (0.05 * 0.95 / trials) ** 0.5
    assert simulate(design, trials).told_apart <= 0.05 + two_standard_errors


@pytest.mark.parametrize(
    ("design", "trials"), [(Design(5, 25, gap=0.3), 150), pytest.param(Design(10, 100, gap=0.3), 200, marks=FULL)]
)
def test_ranges_cover_the_truth_for_methods_a_little_apart(design, trials):
    rates = simulate(design, trials)
    assert rates.rank_coverage >= 0.9
    assert rates.mean_coverage >= 0.9
    assert rates.possible_rank_coverage >= 0.95
    assert rates.told_apart > 0.5


def test_a_means_interval_covers_the_truth_with_ten_patients():
    assert 0.93 <= mean_coverage("Normal", 10, 1500) <= 0.97


@pytest.mark.parametrize(
    ("entries", "trials"), [(2, 300), (20, 20), pytest.param(2, 2000, marks=FULL), pytest.param(20, 300, marks=FULL)]
)
def test_equal_classifiers_are_seldom_told_apart(entries, trials):
    assert simulate_classifiers(Classifiers((0.8,) * entries, 40, 15), trials).told_apart <= 0.06


@pytest.mark.parametrize("trials", [200, pytest.param(1000, marks=FULL)])
def test_the_bootstrap_test_is_nearly_as_powerful_as_delongs(trials):
    rates = simulate_classifiers(Classifiers((0.85, 0.7), 60, 20), trials)
    assert 0.3 < rates.by_delong < 0.7 and rates.told_apart == pytest.approx(rates.by_delong, abs=0.05)
