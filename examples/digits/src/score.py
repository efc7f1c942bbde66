"""Measure the model on images that it was not trained on."""

import json
import os
import pickle
from pathlib import Path

import numpy as np

data = np.load(Path(os.environ["JCS_INPUT_DATASET"], "test.npz"))
model = pickle.loads(Path(os.environ["JCS_INPUT_MODEL"], "model.pickle").read_bytes())
score = {"accuracy": model.score(data["images"], data["labels"]), "images": len(data["labels"])}
Path(os.environ["JCS_OUTPUT"], "score.json").write_text(json.dumps(score))
print(score)
