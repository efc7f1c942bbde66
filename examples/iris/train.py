"""An ordinary training script, which knows nothing of JCS."""

import argparse
import pickle

import numpy as np
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

parser = argparse.ArgumentParser()
parser.add_argument("--strength", type=float, default=1, help="of the regularisation")
strength = parser.parse_args().strength

features, species = load_iris(return_X_y=True)
model = LogisticRegression(C=1 / strength, max_iter=1000)
print(f"Accuracy: {np.mean(cross_val_score(model, features, species)):.2f}")

with open("model.pkl", "wb") as file:
    pickle.dump(model.fit(features, species), file)
