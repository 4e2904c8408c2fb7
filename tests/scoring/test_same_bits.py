"""Scores are the same to the last bit on any processor, and with any number of threads."""

import json
import os
import subprocess
import sys

from fidopt_evaluation.kernels import PROCESSORS, best_processor

PROGRAM = """
import json, sys
import numpy as np
from scipy import ndimage
from fidopt_evaluation import kernels, metrics

kernels.best_processor = lambda: sys.argv[1]
draws, shape, spacing = np.random.default_rng(0), (150, 170, 190), (1.3, 0.7, 0.9)

def smooth():
    return ndimage.zoom(draws.normal(size=(6, 6, 6)), np.divide(shape, 6), order=1)

image, field = smooth(), 9 * np.stack([smooth() for _ in range(3)], axis=-1)
other = image + smooth() / 5
truth, prediction = (np.digitize(each, [-0.5, 0, 0.4, 0.9]).astype(np.uint8) for each in (image, other))
found = [
    metrics.label_overlap(truth, prediction, spacing=spacing),
    metrics.label_overlap(truth == 4, np.roll(prediction == 4, 40, axis=1), spacing=spacing),
    metrics.image_similarity(300 * image, 300 * other, truth > 0),
    metrics.field_regularity(field, spacing=spacing),
    metrics.warped_label_overlap(truth, prediction, field, spacing=spacing),
]
print(json.dumps(list(map(repr, found))))
"""


def scores(processor, threads):
    env = os.environ | {"FIDOPT_THREADS": str(threads)}
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, processor], env=env))


def test_the_oldest_processor_on_one_thread_agrees_with_this_one_on_three():
    assert scores(next(iter(PROCESSORS)), 1) == scores(best_processor(), 3)
