import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fidopt.boards.bootstrap import sample_patients
from fidopt.boards.paired_tests import count_wins, holm, one_sided_p_values, patients_needed

SEEDS = st.integers(0, 2**32)


def scipy_p_values(differences, **options):
    return [stats.wilcoxon(differences, alternative=side, **options).pvalue for side in ("greater", "less")]


@given(SEEDS, st.integers(1, 50))
def test_small_samples_agree_with_the_exact_test(seed, count):
    differences = np.random.default_rng(seed).normal(0.3, 1, count)
    assert one_sided_p_values(differences) == pytest.approx(scipy_p_values(differences, method="exact"), rel=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_ties_and_zeros_agree_with_trying_every_choice_of_signs(seed):
    differences = np.random.default_rng(seed).integers(-2, 4, 8).astype(float)
    expected = scipy_p_values(differences[differences != 0], method=stats.PermutationMethod())
    assert one_sided_p_values(differences) == pytest.approx(expected)


@given(SEEDS, st.integers(80, 300), st.sampled_from([1, 8]))
def test_large_samples_agree_with_the_normal_approximation(seed, count, decimals):
    differences = np.random.default_rng(seed).normal(0.2, 1, count).round(decimals)
    expected = scipy_p_values(differences, zero_method="wilcox", correction=True, method="approx")
    assert one_sided_p_values(differences) == pytest.approx(expected, rel=1e-9)


def test_identical_entries_are_never_told_apart():
    assert one_sided_p_values(np.zeros(200)) == (1, 1)
    assert not count_wins(np.ones((3, 20)), np.ones((1, 20))).any()


def test_wins_in_a_draw_are_those_of_the_resampled_patients():
    losses = (np.random.default_rng(1).normal(size=(3, 15)) + np.array([[0], [0.5], [1.2]])).round(1)
    counts = sample_patients(tuple("abcdefghijklmno"))[:25]

    def wins(drawn):
        options = {"alternative": "less", "correction": True, "method": "approx"}
        return [sum(stats.wilcoxon(a, b, **options).pvalue <= 0.05 for b in drawn if (a != b).any()) for a in drawn]

    expected = [wins(np.repeat(losses, draw.astype(int), axis=1)) for draw in counts]
    assert len({tuple(each) for each in expected}) > 2
    assert count_wins(losses, counts).tolist() == expected


def test_holm_multiplies_by_the_tests_left_and_never_falls():
    adjusted = holm(np.array([[0.01, np.nan, 0.04], [0.03, 0.005, 0.9]]))
    np.testing.assert_allclose(adjusted, [[0.04, np.nan, 0.09], [0.09, 0.025, 0.9]])


def test_ten_patients_can_separate_seven_entries_but_not_eight():
    assert (patients_needed(2, 1), patients_needed(7, 1), patients_needed(8, 1)) == (6, 10, 11)
