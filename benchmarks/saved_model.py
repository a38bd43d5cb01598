"""Measure the size of a saved blend, and the time for a new process to classify a million rows.

python -m benchmarks.saved_model
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification

import dmrun

FEATURE_COUNT = 20
TRAIN_ROW_COUNTS = (2000, 20_000)
TEST_ROW_COUNT = 1_000_000
# The number of test rows whose probabilities are compared before and after saving.
COMPARED_ROW_COUNT = 10_000
# The first prediction loads the kernels, and is not timed.
INFERENCE_SCRIPT = f"""
import sys, time, numpy, dmrun
model_path, features_path, probabilities_path = sys.argv[1:]
model = dmrun.load_model(model_path)
X = numpy.load(features_path)
model.predict(X[:9])
start_time = time.process_time()
probabilities = model.predict_proba(X)
print(time.process_time() - start_time)
numpy.save(probabilities_path, model.predict_proba(X[:{COMPARED_ROW_COUNT}]))
"""


def benchmark_model(X_train: np.ndarray, y_train: np.ndarray, features_path: Path) -> None:
    """Fit and save a blend, classify the rows in `features_path` in a new process, and report."""
    model_path = features_path.with_name("model.dmrun")
    probabilities_path = features_path.with_name("probabilities.npy")
    start_time = time.process_time()
    model = dmrun.Classifier().fit(X_train, y_train)
    training_seconds = time.process_time() - start_time
    model.save(model_path)

    script_arguments = map(str, (model_path, features_path, probabilities_path))
    command = [sys.executable, "-P", "-c", INFERENCE_SCRIPT, *script_arguments]
    inference_seconds = float(subprocess.check_output(command))
    X_compared = np.load(features_path)[:COMPARED_ROW_COUNT]
    is_identical = np.array_equal(np.load(probabilities_path), model.predict_proba(X_compared))
    member_names = [member["classifier"] for member in model.best_params_["members"]]
    print(
        f"{len(X_train)} rows: training {training_seconds:.1f} s, "
        f"{model_path.stat().st_size / 1e6:.2f} MB, inference {inference_seconds:.1f} s, "
        f"identical: {is_identical}",
        member_names,
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    X, y = make_classification(
        TEST_ROW_COUNT + max(TRAIN_ROW_COUNTS), FEATURE_COUNT, n_informative=10, random_state=0
    )
    with tempfile.TemporaryDirectory() as directory:
        features_path = Path(directory, "features.npy")
        np.save(features_path, X[:TEST_ROW_COUNT])
        for row_count in TRAIN_ROW_COUNTS:
            benchmark_model(X[-row_count:], y[-row_count:], features_path)


if __name__ == "__main__":
    main()
