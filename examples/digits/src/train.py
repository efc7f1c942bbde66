"""Train a small neural network. It saves a checkpoint every epoch, so a retry carries on where this stopped."""

import argparse
import json
import os
import pickle
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, required=True)
parser.add_argument("--hidden", type=int, required=True)
parser.add_argument("--lr", type=float, default=0.003)
parser.add_argument("--decay", type=float, default=0.0001)
parser.add_argument("--solver", choices=["adam", "sgd"], default="adam")
parser.add_argument("--held-out", type=int, default=0, help="images to measure the accuracy on, and not to train on")
options = parser.parse_args()

data = np.load(Path(os.environ["JCS_INPUT_DATASET"], "train.npz"))
images, labels, held_out = data["images"], data["labels"], options.held_out
checkpoint = Path(os.environ["JCS_CHECKPOINT"], "model.pickle")
if checkpoint.exists():
    done, model = pickle.loads(checkpoint.read_bytes())
else:
    settings = {"solver": options.solver, "learning_rate_init": options.lr, "alpha": options.decay}
    done, model = 0, MLPClassifier([options.hidden], batch_size=32, random_state=0, **settings)

for epoch in range(done + 1, options.epochs + 1):
    model.partial_fit(images[held_out:], labels[held_out:], classes=range(10))
    print(f"epoch {epoch}: loss {model.loss_:.4f}", flush=True)
    scores = {"accuracy": model.score(images[:held_out], labels[:held_out])} if held_out else {}
    with open(os.environ["JCS_METRICS"], "a") as metrics:
        print(json.dumps({"step": epoch, "loss": model.loss_, **scores}), file=metrics)
    # Written aside and then renamed, so that being stopped here cannot leave half a checkpoint.
    draft = checkpoint.with_suffix(".draft")
    draft.write_bytes(pickle.dumps((epoch, model)))
    draft.replace(checkpoint)

Path(os.environ["JCS_OUTPUT"], "model.pickle").write_bytes(pickle.dumps(model))
