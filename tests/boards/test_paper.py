"""The tables, figures and methods paragraph for a paper."""

import csv
import io
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from fidopt.boards.board import analyse, contenders_of
from fidopt.boards.design import with_design
from fidopt.boards.paper import methods_html, methods_paragraph, paper_files
from fidopt.contracts.evaluation import Evaluation
from fidopt.tasks import default_scoring
from tests.support.needs import require
from tests.support.scores import classified, cohort_document, entry_of, metrics_of

BEST, TWIN, POOR = "nn_Unet $1$", "50% R&D <b>", "_plain"
SEGMENTATION = Evaluation(
    dataset="x", task="segmentation", modalities=("ct",), tolerance={"liver": 2, "left_kidney": 1}, cases=()
)


def analysed(entries, evaluation):
    scoring = default_scoring(evaluation)
    analysis = analyse(contenders_of(entries, scoring), scoring, test_all=True)
    return type(analysis)(**vars(analysis) | {"board": with_design(analysis.board, None, "an empty label map", {})})


@pytest.fixture(scope="module")
def results():
    """`POOR` is the best on the kidney, and far the worst on the liver."""
    random, entries, values = np.random.default_rng(0), [], {}
    for name, skills in {BEST: (0.9, 0.7), TWIN: (0.899, 0.699), POOR: (0.5, 0.8), "reader": (0.95, 0.9)}.items():
        noise = random.normal(0, 0.02, (2, 20))
        liver, kidney = values[name] = np.array(skills)[:, np.newaxis] + noise - noise.mean(axis=1, keepdims=True)
        mean = (liver + kidney) / 2
        metrics = metrics_of(dice=mean, nsd=mean, hd95=20 * (1 - mean))
        for row, *own in zip(metrics["case"].values(), liver, kidney, strict=True):
            scores = [{"dice": each, "nsd": each, "hd95": 20 * (1 - each)} for each in own]
            row["structures"] = dict(zip(("liver", "left_kidney"), scores, strict=True))
        entries.append(entry_of(name, metrics, unranked_reason="A second reader" if name == "reader" else None))
    analysis = analysed(entries, SEGMENTATION)
    return analysis, values, paper_files(analysis, entries)


def rows_of(content, **wanted):
    return [row for row in csv.DictReader(io.StringIO(content.decode())) if wanted.items() <= row.items()]


def test_the_best_and_those_that_it_does_not_beat_are_marked(results):
    _, values, files = results
    for structure, expected in [("", {BEST: "best", TWIN: "not-beaten"}), ("left_kidney", {POOR: "best"})]:
        rows = rows_of(files["summary.csv"], structure=structure, metric="dice")
        assert {row["name"]: row["mark"] for row in rows if row["mark"]} == expected
    [row] = rows_of(files["summary.csv"], structure="liver", metric="dice", name="reader")
    liver = values["reader"][0]
    assert float(row["value"]) == pytest.approx(liver.mean(), abs=5e-4)
    interval = stats.ttest_1samp(liver, 0).confidence_interval()
    assert (float(row["low"]), float(row["high"])) == pytest.approx(interval, abs=0.002)
    table = files["table.tex"].decode()
    assert rf"\mathbf{{{values[BEST].mean():.4f}}}" in table and rf"\underline{{{values[TWIN].mean():.4f}}}" in table


def test_paired_differences_have_intervals_and_corrected_p_values(results):
    _, values, files = results
    [row] = rows_of(files["differences.csv"], structure="liver", metric="dice", name=BEST, other=POOR)
    lead = values[BEST][0] - values[POOR][0]
    assert float(row["difference"]) == pytest.approx(lead.mean())
    interval = stats.ttest_1samp(lead, 0).confidence_interval()
    assert (float(row["low"]), float(row["high"])) == pytest.approx(interval, abs=0.002)
    assert float(row["p_holm"]) == pytest.approx(12 * stats.wilcoxon(lead, alternative="greater").pvalue)


def test_each_figure_is_a_pdf_and_an_svg_in_which_names_stay_text(results):
    files = results[2]
    names = ["dice-of-each-structure", "nsd-of-each-structure", "paired-differences-in-dice", "rank-stability"]
    for name in names:
        assert files[f"figures/{name}.pdf"].startswith(b"%PDF") and b"/Type3" not in files[f"figures/{name}.pdf"]
    drawing = ElementTree.fromstring(files["figures/dice-of-each-structure.svg"])
    assert {BEST, TWIN, POOR, "reader", "liver"} <= set(drawing.itertext())
    assert drawing.get("width") == "244.8pt"


def test_a_classification_gets_its_curves():
    labels, noise = np.array([0, 1] * 15), np.random.default_rng(0).random((2, 30))
    scores = {"A": 0.4 * labels + 0.6 * noise[0], "B": noise[1]}
    entries = [entry_of(name, cohort_document(classified(labels, np.c_[1 - own, own]))) for name, own in scores.items()]
    evaluation = Evaluation(dataset="x", task="classification", modalities=("ct",), classes=("0", "1"), cases=())
    analysis = analysed(entries, evaluation)
    files = paper_files(analysis, entries)
    assert {"figures/roc-curve.pdf", "figures/precision-recall-curve.svg"} <= set(files)
    [row], aurocs = (
        rows_of(files["differences.csv"]),
        [each.metrics["aggregates"]["auroc"]["value"] for each in entries],
    )
    assert float(row["low"]) < float(row["difference"]) == pytest.approx(aurocs[0] - aurocs[1])
    assert "Wilcoxon" not in methods_paragraph(analysis, evaluation)


def test_the_methods_paragraph_states_definitions_penalties_and_tests(results):
    text = methods_paragraph(results[0], SEGMENTATION)
    for words in ("2 mm for liver", "scored as an empty label map", "Wilcoxon", "Holm", "20 patients", "with fidopt 0"):
        assert words in text
    assert "<h2>Methods</h2>" in methods_html(results[0], SEGMENTATION)


@pytest.mark.full
def test_the_tables_compile_and_fit_the_page(results, tmp_path):
    require(shutil.which("pdflatex"), "pdflatex, with the booktabs package")
    (tmp_path / "table.tex").write_bytes(results[2]["table.tex"])
    (tmp_path / "figure.pdf").write_bytes(results[2]["figures/dice-of-each-structure.pdf"])
    body = r"\begin{document}\input{table}\includegraphics{figure}\end{document}"
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}\usepackage{booktabs,graphicx}" + body)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and r"Overfull \hbox" not in done.stdout, done.stdout
