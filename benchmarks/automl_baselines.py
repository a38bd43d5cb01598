"""Compare the blend with CatBoost, LightGBM and AutoGluon, on holdout rows and one thread.

    python -m benchmarks.automl_baselines DIRECTORY OUT.csv --sides blend catboost autogluon=PYTHON

Each method runs in a separate process, with the interpreter PYTHON if one is specified. It is timed
in CPU seconds, after a warm-up fit that imports its code. AutoGluon requires an environment without
Ray. ``evaluate`` reports the time of ``dmrun.evaluate`` and the error of its best classifier, and
``lightgbm_folds`` reports the time of 10-fold cross-validation. A run resumes from OUT.csv.
"""

# A worker's environment may contain only its method's library, so those imports are deferred.

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.corpus import (
    TARGET_COLUMN,
    HoldoutSplit,
    add_partition_option,
    get_non_numeric_columns,
    load_holdout_split,
    read_partition_index,
    select_evenly_spaced,
)

REPOSITORY_ROOT = Path(__file__).parents[1]
WORKER_FLAG = "--serve"
SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
MIN_PROBABILITY = 1e-15
WARMUP_ROW_COUNT = 150

ResultRecord = dict[str, float | str]


class MethodOutput(NamedTuple):
    """The predictions of one method.

    Attributes
    ----------
    classes : ndarray of shape (class_count,)
        The label of each column of `probabilities`.
    probabilities : ndarray of shape (test_row_count, class_count)
        The predictions for the test rows.
    extra_columns : dict
        Additional result columns. A value of ``seconds`` overrides the measured time.
    """

    classes: np.ndarray
    probabilities: np.ndarray
    extra_columns: ResultRecord


Method = Callable[[pd.DataFrame, pd.Series, pd.DataFrame], MethodOutput]


def run_blend(X_train: pd.DataFrame, y_train: pd.Series, X_test: pd.DataFrame) -> MethodOutput:
    """Fit dmrun's default classifier to `X_train`, and predict `X_test`."""
    import dmrun

    model = dmrun.Classifier().fit(X_train, y_train)
    params_json = json.dumps(model.best_params_)
    extra_columns: ResultRecord = {"cv_estimate": model.error_, "params": params_json}
    return MethodOutput(model.classes_, model.predict_proba(X_test), extra_columns)


def run_evaluate(X_train: pd.DataFrame, y_train: pd.Series, X_test: pd.DataFrame) -> MethodOutput:
    """Time ``dmrun.evaluate`` on `X_train`, and predict `X_test` with its best classifier."""
    import dmrun

    start_seconds = _get_process_tree_cpu_seconds()
    evaluation = dmrun.evaluate(X_train, y_train)
    seconds = _get_process_tree_cpu_seconds() - start_seconds
    best_name = evaluation.classifier[0]
    extra_columns = {
        "seconds": seconds,
        "params": best_name,
        "failures": int(evaluation.error.isna().sum()),
    }
    model = dmrun.Classifier(best_name).fit(X_train, y_train)
    one_hot_predictions = model.predict(X_test)[:, None] == model.classes_
    return MethodOutput(model.classes_, one_hot_predictions, extra_columns)


def _get_process_tree_cpu_seconds() -> float:
    """Include child processes, in which ``dmrun.evaluate`` runs long computations."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def run_catboost(X_train: pd.DataFrame, y_train: pd.Series, X_test: pd.DataFrame) -> MethodOutput:
    """Fit CatBoost with its default hyperparameters to `X_train`, and predict `X_test`."""
    from catboost import CatBoostClassifier

    categorical_columns = get_non_numeric_columns(X_train)
    dtypes = dict.fromkeys(categorical_columns, object)
    fill_values = dict.fromkeys(categorical_columns, "")
    X_train = X_train.astype(dtypes).fillna(fill_values)
    X_test = X_test.astype(dtypes).fillna(fill_values)
    model = CatBoostClassifier(verbose=False, allow_writing_files=False, thread_count=1)
    model.fit(X_train, y_train, cat_features=categorical_columns)
    return MethodOutput(model.classes_, model.predict_proba(X_test), {})


def _encode_for_lightgbm(
    X_train: pd.DataFrame, X_test: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give `X_train` and `X_test` equal category codes, and column names that LightGBM accepts."""
    dtypes = dict.fromkeys(get_non_numeric_columns(X_train), "category")
    X = pd.concat([X_train, X_test]).astype(dtypes)
    X.columns = [f"x{index}" for index in range(X_train.shape[1])]
    return X[: len(X_train)], X[len(X_train) :]


def run_lightgbm(X_train: pd.DataFrame, y_train: pd.Series, X_test: pd.DataFrame) -> MethodOutput:
    """Fit LightGBM with its default hyperparameters to `X_train`, and predict `X_test`."""
    from lightgbm import LGBMClassifier

    X_train, X_test = _encode_for_lightgbm(X_train, X_test)
    model = LGBMClassifier(n_jobs=1, verbosity=-1).fit(X_train, y_train)
    return MethodOutput(model.classes_, model.predict_proba(X_test), {})


def run_lightgbm_folds(
    X_train: pd.DataFrame, y_train: pd.Series, X_test: pd.DataFrame
) -> MethodOutput:
    """Call `run_lightgbm`, but report the time of 10-fold cross-validation on `X_train`."""
    from lightgbm import LGBMClassifier
    from sklearn.model_selection import KFold, cross_val_score

    start_time = time.process_time()
    X_encoded, _ = _encode_for_lightgbm(X_train, X_test)
    cross_val_score(LGBMClassifier(n_jobs=1, verbosity=-1), X_encoded, y_train, cv=KFold(10))
    seconds = time.process_time() - start_time
    return run_lightgbm(X_train, y_train, X_test)._replace(extra_columns={"seconds": seconds})


def run_autogluon(X_train: pd.DataFrame, y_train: pd.Series, X_test: pd.DataFrame) -> MethodOutput:
    """Bag seven tree models over five folds, ensemble them for log loss, and predict `X_test`."""
    from autogluon.tabular import TabularPredictor

    forest_params = [{"criterion": "gini"}, {"criterion": "entropy"}]
    with tempfile.TemporaryDirectory() as directory:
        model = TabularPredictor(TARGET_COLUMN, eval_metric="log_loss", path=directory, verbosity=0)
        model.fit(
            X_train.assign(**{TARGET_COLUMN: y_train}),
            hyperparameters={
                "GBM": [{"extra_trees": True}, {}],
                "CAT": {},
                "RF": forest_params,
                "XT": forest_params,
            },
            num_bag_folds=5,
            num_cpus=1,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        probabilities = model.predict_proba(X_test)
    return MethodOutput(probabilities.columns.to_numpy(), probabilities.to_numpy(), {})


METHODS: dict[str, Method] = {
    "blend": run_blend,
    "evaluate": run_evaluate,
    "catboost": run_catboost,
    "lightgbm": run_lightgbm,
    "lightgbm_folds": run_lightgbm_folds,
    "autogluon": run_autogluon,
}


def score_method(method: Method, split: HoldoutSplit) -> ResultRecord:
    """Return the test error, the log loss and the CPU seconds of `method` on `split`."""
    start_time = time.process_time()
    output = method(split.X_train, split.y_train, split.X_test)
    seconds = time.process_time() - start_time
    true_class_mask = split.y_test.to_numpy()[:, None] == np.asarray(output.classes)
    true_class_probabilities = (output.probabilities * true_class_mask).sum(axis=1)
    log_loss = -np.log(np.maximum(true_class_probabilities, MIN_PROBABILITY)).mean()
    predicted_indices = output.probabilities.argmax(axis=1)
    error = 1 - true_class_mask[np.arange(len(true_class_mask)), predicted_indices].mean()
    return {"error": error, "log_loss": log_loss, "seconds": seconds} | output.extra_columns


def serve_requests(method_name: str) -> None:
    """Score `method_name` for each JSON request on stdin, and print one JSON line per request."""
    # `python -m` adds the checkout to sys.path, where it would shadow the interpreter's dmrun.
    sys.path.remove(str(REPOSITORY_ROOT))
    warnings.simplefilter("ignore")
    if method_name == "evaluate":
        # dmrun.evaluate uses all the cores in the affinity mask.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    method = METHODS[method_name]
    warmup_values = np.random.default_rng(0).random((WARMUP_ROW_COUNT, 4))
    X_warmup = pd.DataFrame(warmup_values, columns=list("abcd"))
    y_warmup = pd.Series(np.arange(WARMUP_ROW_COUNT) % 3)
    with redirect_stdout(sys.stderr):
        method(X_warmup, y_warmup, X_warmup)
    for line in sys.stdin:
        directory, name, ignore_row_limit = json.loads(line)
        with redirect_stdout(sys.stderr):
            split = load_holdout_split(Path(directory), name, ignore_row_limit=ignore_row_limit)
            scores = score_method(method, split)
        print(json.dumps(scores, default=float), flush=True)


def start_worker(method_name: str, python: str) -> subprocess.Popen[str]:
    """Start a process that runs `serve_requests` for `method_name`, in the interpreter `python`."""
    return subprocess.Popen(
        [python, "-m", "benchmarks.automl_baselines", WORKER_FLAG, method_name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | SINGLE_THREAD_ENVIRONMENT,
    )


def request_scores(
    worker: subprocess.Popen[str], directory: Path, name: str, *, ignore_row_limit: bool
) -> ResultRecord:
    """Send the arguments of `load_holdout_split` to `worker`, and wait for its scores."""
    assert worker.stdin and worker.stdout
    print(json.dumps([str(directory), name, ignore_row_limit]), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def run_methods(
    directory: Path, index: pd.DataFrame, method_specs: list[str], output_path: Path
) -> pd.DataFrame:
    """Score each method on each dataset.

    Parameters
    ----------
    directory : Path
        The corpus.
    index : DataFrame
        The rows of its index to run on.
    method_specs : list of str
        Each is a key of `METHODS`, optionally followed by ``=PYTHON``.
    output_path : Path
        A CSV file that is rewritten after each result. Results that it contains are skipped.

    Returns
    -------
    DataFrame
        The contents of `output_path`, with one row per dataset and method.
    """
    records = pd.read_csv(output_path).to_dict("records") if output_path.exists() else []
    completed_keys = {(record["name"], record["method"]) for record in records}
    is_hard_corpus = "kind" in index
    with ExitStack() as stack:
        workers = {}
        for method_spec in method_specs:
            method_name, _, python = method_spec.partition("=")
            worker = start_worker(method_name, python or sys.executable)
            workers[method_name] = stack.enter_context(worker)
        for entry in index.to_dict("records"):
            name = entry["name"]
            kind = entry.get("kind", "corpus")
            for method_name, worker in workers.items():
                if (name, method_name) in completed_keys:
                    continue
                scores = request_scores(worker, directory, name, ignore_row_limit=is_hard_corpus)
                records.append({"name": name, "kind": kind, "method": method_name} | scores)
                pd.DataFrame(records).to_csv(output_path, index=False)
    return pd.DataFrame(records)


def print_summary(results: pd.DataFrame) -> None:
    """Compare each method with the first in `results`, on the datasets that both completed."""
    reference_name = results.method.iloc[0]
    reference_results = results[results.method == reference_name]
    for (kind, method_name), method_results in results.groupby(["kind", "method"]):
        pairs = method_results.merge(reference_results, on="name", suffixes=("", "_reference"))
        error_differences = pairs.error - pairs.error_reference
        higher_loss_fraction = (pairs.log_loss > pairs.log_loss_reference).mean()
        time_ratio = gmean(pairs.seconds / pairs.seconds_reference)
        print(
            f"{kind}, {method_name}, {len(pairs)} datasets: error {pairs.error.mean():.4f} "
            f"({error_differences.mean():+.4f}, SE {error_differences.sem():.4f}), "
            f"log loss {pairs.log_loss.mean():.4f} "
            f"(above {reference_name}'s on {higher_loss_fraction:.0%}), "
            f"{gmean(pairs.seconds):.2f} s ({time_ratio:.2f} times {reference_name}'s)"
        )
        if "cv_estimate" in method_results and method_results.cv_estimate.notna().any():
            biases = method_results.cv_estimate - method_results.error
            print(f"  estimated minus holdout error: {biases.mean():+.4f}, SE {biases.sem():.4f}")


def main() -> None:
    if sys.argv[1:2] == [WORKER_FLAG]:
        serve_requests(sys.argv[2])
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("output_path", type=Path)
    parser.add_argument(
        "--sides",
        dest="method_specs",
        nargs="+",
        default=["blend", "catboost", "lightgbm"],
        metavar="METHOD[=PYTHON]",
        help=f"the methods to compare, from {', '.join(METHODS)}",
    )
    add_partition_option(parser)
    parser.add_argument(
        "--sets", dest="dataset_count", type=int, help="use this many, evenly spaced by row count"
    )
    parser.add_argument(
        "--only", dest="query", help="a pandas query of the index, such as kind == 'wide'"
    )
    arguments = parser.parse_args()
    index = read_partition_index(arguments.directory, arguments.partition)
    if arguments.query:
        index = index.query(arguments.query)
    if arguments.dataset_count:
        index = select_evenly_spaced(index, arguments.dataset_count)
    results = run_methods(arguments.directory, index, arguments.method_specs, arguments.output_path)
    print_summary(results)


if __name__ == "__main__":
    main()
