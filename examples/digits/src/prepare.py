"""Split the digits data into a training set and a test set.

The data is E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten Digits", as scikit-learn ships it.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

parser = argparse.ArgumentParser()
parser.add_argument("--test-share", type=float, required=True)
options = parser.parse_args()

images, labels = load_digits(return_X_y=True)
train_images, test_images, train_labels, test_labels = train_test_split(
    images / 16, labels, test_size=options.test_share, stratify=labels, random_state=0
)
output = Path(os.environ["JCS_OUTPUT"])
np.savez(output / "train.npz", images=train_images, labels=train_labels)
np.savez(output / "test.npz", images=test_images, labels=test_labels)
print(f"{len(train_labels)} images to train on, {len(test_labels)} to test on")
