"""The same probability for every class that `case.json`, beside the image, names."""

import json
import sys
from pathlib import Path

image, output = map(Path, sys.argv[1:3])
classes = json.loads(image.with_name("case.json").read_bytes())["classes"]
(output / "probabilities.json").write_text(json.dumps(dict.fromkeys(classes, 1 / len(classes))))
