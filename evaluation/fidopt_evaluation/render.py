"""The `draw` step: pictures of each job's result, slice by slice, and `slices.json`, which lists them."""

from pathlib import Path

import numpy as np
from PIL import Image

from fidopt.contracts.documents import write_document
from fidopt.contracts.slices import SLICES_FILE, CaseSlices, LegendEntry, Slice, Slices
from fidopt_evaluation.cases import Case, for_each_case, read_cases
from fidopt_evaluation.pictures import Canvas

_GAP = 4


def render(inputs: Path, output: Path, truth: Path) -> None:
    cases = [case for case in read_cases(inputs, truth) if case.job]
    folders = {case.truth.case.id: output / str(number) for number, case in enumerate(cases)}
    drawn = for_each_case(lambda case: _render_case(case, folders[case.truth.case.id]), cases)
    write_document(output / SLICES_FILE, Slices(cases=drawn))


def _render_case(case: Case, folder: Path) -> CaseSlices:
    scorer, failure = case.scorer()
    canvas = Canvas(case.truth.expected.grid)
    scene = scorer.scene(canvas)
    folder.mkdir(parents=True)
    slices, errors = [], []
    for index in canvas.indices:
        panels, wrong = scene.paint(index)
        gap = np.zeros((len(panels[0]), _GAP, 3), np.uint8)
        picture = Image.fromarray(np.hstack([part for panel in panels for part in (gap, panel)][1:]))
        picture.save(folder / f"{index}.png", compress_level=3)
        slices.append(Slice(file=f"{folder.name}/{index}.png", index=index))
        errors.append(wrong)
    return CaseSlices(
        panels=scene.panels,
        legend=tuple(
            LegendEntry(colour=f"#{bytes(colour).hex()}", meaning=meaning) for colour, meaning in scene.legend
        ),
        width=picture.width,
        height=picture.height,
        slices=tuple(slices),
        start=int(np.argmax(errors)) if max(errors) else len(slices) // 2,
        error=failure.detail if failure else None,
    )
