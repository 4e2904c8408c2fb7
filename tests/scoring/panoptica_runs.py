"""Scores pairs of masks with panoptica, in an environment of its own: python panoptica_runs.py MASKS.npz OUT.json."""

import json
import sys
from pathlib import Path

import numpy as np
from panoptica import ConnectedComponentsInstanceApproximator, InputType, NaiveThresholdMatching, Panoptica_Evaluator

evaluator = Panoptica_Evaluator(
    expected_input=InputType.SEMANTIC,
    instance_approximator=ConnectedComponentsInstanceApproximator(),
    instance_matcher=NaiveThresholdMatching(),
)
rows = {}
for name, (truth, prediction) in np.load(sys.argv[1]).items():
    result = evaluator.evaluate(prediction, truth, verbose=False)["ungrouped"]
    rows[name] = {key: float(getattr(result, key)) for key in ("tp", "fp", "fn", "rq", "pq")}
Path(sys.argv[2]).write_text(json.dumps(rows))
