"""Train a small neural network. It saves a checkpoint every epoch, so a retry carries on where this stopped."""

import argparse
import os
import pickle
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, required=True)
parser.add_argument("--hidden", type=int, required=True)
options = parser.parse_args()

data = np.load(Path(os.environ["JCS_INPUT_DATASET"], "train.npz"))
checkpoint = Path(os.environ["JCS_CHECKPOINT"], "model.pickle")
if checkpoint.exists():
    done, model = pickle.loads(checkpoint.read_bytes())
else:
    done, model = 0, MLPClassifier([options.hidden], batch_size=32, learning_rate_init=0.003, random_state=0)

for epoch in range(done + 1, options.epochs + 1):
    model.partial_fit(data["images"], data["labels"], classes=range(10))
    print(f"epoch {epoch}: loss {model.loss_:.4f}", flush=True)
    # Written aside and then renamed, so that being stopped here cannot leave half a checkpoint.
    draft = checkpoint.with_suffix(".draft")
    draft.write_bytes(pickle.dumps((epoch, model)))
    draft.replace(checkpoint)

Path(os.environ["JCS_OUTPUT"], "model.pickle").write_bytes(pickle.dumps(model))
