"""Compute the golden values, and record them in golden_values.json.

    python tests/golden/record_golden_values.py               # update golden_values.json
    python tests/golden/record_golden_values.py --exact PATH  # write full precision to PATH

Two files that ``--exact`` wrote on one machine are identical if and only if every value is
bit-identical, so ``diff`` compares two revisions.

Each entry is one line, ``"KIND/NAME[/CASE]": {"version": ..., "values": ...}``. Entries hold
numbers, booleans, ids and names, and never message text.

Rounding errors depend on the CPU, since kernels use fastmath and BLAS selects its code at run time.
They can change a tree's splits or a search's result, and with it an error rate by several
percentage points. The entries that PLATFORM_DEPENDENT_KEYS matches therefore also store a
``platform``. They are compared strictly on that platform, and loosely on any other.
"""

import argparse
import functools
import hashlib
import json
import math
import os
import re
import shutil
import sys
import tempfile
import warnings
from importlib import metadata
from pathlib import Path
from unittest import mock

import llvmlite.binding
import numpy as np
import pandas as pd

import dmrun
from dmrun.commands.list import build_component_records
from dmrun.datasets.transforms.builtin import TRANSFORM_NAMES, TRANSFORM_VERSION
from dmrun.generators import GENERATORS
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.jobs.job import Job
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.progress import Progress

GOLDEN_DIRECTORY = Path(__file__).parent
GOLDEN_PATH = GOLDEN_DIRECTORY / "golden_values.json"
RECORD_COMMAND = "python tests/golden/record_golden_values.py"
SIGNIFICANT_DIGITS = 7
STRICT_TOLERANCE = {"rel_tol": 1e-5, "abs_tol": 1e-6}
LOOSE_TOLERANCE = {"rel_tol": 0.25, "abs_tol": 0.15}
# Entries that depend on an iterative solver or on a tree ensemble.
PLATFORM_DEPENDENT_KEYS = re.compile(
    r"classifier/(additive|blend|boosting|forest|kernel_ridge|logistic|mlp|svm)/"
    r"|(evaluate|hardness|predict|property)/"
    r"|measure/(landmark_(additive|boosting|forest|logistic)|linear_error)"
    r"|measure/(curvature|interaction_strength|\w+_saving)"
)
# A loose comparison skips these fields, which are discrete or too noisy on small datasets.
LOOSE_SKIPPED_FIELDS = frozenset(
    {"hyperparameters", "probabilities", "labels", "fold_errors", "classifier"}
    | {"found", "columns", "head", "likely_label"}
    | {"auc", "average_precision", "f1", "mcc"}
)
SAMPLE_ROW_COUNT = 4
# The keys of a plan's `method` column that hold versions.
VERSION_KEYS = ("version", "preparation", "splitting", "scoring", "adapter")

# Datasets. They do not use dmrun's generators, whose changes must not affect other entries.


def make_numeric_dataset(row_count, feature_count, class_priors, seed):
    """Return overlapping classes with a non-linear boundary, rounded to be the same on any CPU."""
    rng = np.random.default_rng(seed)
    class_indices = rng.choice(len(class_priors), row_count, p=class_priors)
    X = rng.normal(size=(row_count, feature_count))
    X[:, 0] += 1.2 * class_indices
    X[:, 1] += np.where(class_indices % 2, 1.5, -1.5) * np.sign(X[:, 2])
    X[:, 3] = np.exp(0.6 * X[:, 3] + 0.5 * X[:, 0])
    frame = pd.DataFrame(X.round(5)).add_prefix("x")
    return frame.assign(label=np.array(list("abcd"))[class_indices])


def make_mixed_dataset(row_count, seed):
    """Return missing values, integers, dates, text, and low- and high-cardinality categories."""
    frame = make_numeric_dataset(row_count, 4, [0.55, 0.45], seed)
    rng = np.random.default_rng([seed, 1])
    is_positive = (frame.label == "b").to_numpy()
    words = np.array([start + end for start in "bcdfglmnpr" for end in ("at", "ot", "ip", "ug")])
    shop_indices = rng.permutation(row_count) % len(words)
    colours = np.array(["red", "green", "blue"])[rng.integers(2, size=row_count) + is_positive]
    features = frame.drop(columns="label").assign(
        x0=frame.x0.mask(rng.random(row_count) < 0.1),
        count=rng.integers(5, size=row_count) + is_positive,
        colour=pd.Series(colours).mask(rng.random(row_count) < 0.1),
        day=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(300, size=row_count), "D"),
        remark=[" ".join(rng.choice(words[8 * flag :][:32], 6)) for flag in is_positive],
        shop=words[shop_indices],
        town=words[(shop_indices + rng.integers(2, size=row_count)) % len(words)],
    )
    return features.assign(label=frame.label)


def make_grouped_dataset():
    """Return 4 noisy copies of each of 40 subjects."""
    subjects = make_numeric_dataset(40, 4, [0.5, 0.5], seed=5)
    frame = subjects.loc[subjects.index.repeat(4)].reset_index(names="subject")
    columns = ["x0", "x1", "x2", "x3"]
    noise = np.random.default_rng(6).normal(scale=0.4, size=(len(frame), len(columns)))
    frame[columns] = (frame[columns] + noise).round(5)
    return frame


def make_clustered_dataset():
    """Return 2 clusters per class, with a skewed feature, nuisance features and flipped labels."""
    rng = np.random.default_rng(10)
    X = rng.normal(size=(400, 9))
    signs = rng.choice([-1, 1], size=(len(X), 2))
    X[:, :2] = 0.3 * X[:, :2] + signs
    is_positive = signs[:, 0] == signs[:, 1]
    X[:, 2] = np.exp(2.5 * (X[:, 2] + 1.5 * is_positive))
    is_flipped = rng.random(len(X)) < 0.08
    frame = pd.DataFrame(X.round(5)).add_prefix("x")
    return frame.assign(label=np.where(is_positive ^ is_flipped, "b", "a"))


@functools.cache
def make_cases():
    """Return ``{case: (frame, options)}``, where every command accepts ``options``."""
    return {
        "binary": (make_numeric_dataset(160, 5, [0.65, 0.35], seed=1), {}),
        "multiclass": (make_numeric_dataset(180, 6, [0.4, 0.3, 0.2, 0.1], seed=2), {}),
        "mixed": (make_mixed_dataset(150, seed=3), {"group": "none", "time": "none"}),
        "wide": (make_numeric_dataset(50, 320, [0.5, 0.5], seed=4), {}),
        "grouped": (make_grouped_dataset(), {"group": "subject"}),
        "clustered": (make_clustered_dataset(), {}),
        "large": (make_numeric_dataset(3200, 4, [0.5, 0.5], seed=7), {}),
    }


def get_case(case):
    """Return ``(X, y, options)``."""
    frame, options = make_cases()[case]
    return frame.drop(columns="label"), frame.label, options


# This section holds every use of dmrun's internals. The public API exposes ids and transforms only
# through a sweep on Ray, whose start is slow and can time out on a loaded machine.


@functools.cache
def list_components():
    """Return ``{kind: names}`` for every registered component."""
    rows = build_component_records()
    components = {
        kind: [row["name"] for row in rows if row["kind"] == kind]
        for kind in ("classifier", "measure", "property")
    }
    return components | {"generator": list(GENERATORS), "transform": list(TRANSFORM_NAMES)}


def get_generator_version(name):
    return GENERATORS[name].version


def get_transforms_version():
    return TRANSFORM_VERSION


@functools.cache
def build_golden_plan():
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_sweep_inputs(directory)
        # Otherwise the ids of plugins would depend on the installed libraries.
        with mock.patch("dmrun.runner.plugins.plugin.find_library_versions", return_value={}):
            return build_plan(directory / "golden_sweep.toml", Progress())


@functools.cache
def get_plan_rows(entry):
    """Return the "unit" or "dataset" rows of the plan, with the columns that a store has."""
    rows = build_golden_plan().to_table().to_pandas()
    return rows[rows.entry == entry]


def run_experiment(experiment):
    """Yield ``(dataset name, unit name, result row)``, computed as a sweep's worker does."""
    plan = build_golden_plan()
    units = tuple(unit for unit in plan.units_by_experiment[experiment] if unit.kind != "hardness")
    for config in plan.dataset_configs:
        if config.experiment_name != experiment:
            continue
        for repeat in range(config.repeat_count):
            seed = config.repeat_ids.compute_seed(repeat)
            job = Job(None, config.source.data, seed, units, transforms=config.source.transforms)
            for unit, result in zip(units, compute_job(job)):
                if result.failure:
                    raise RuntimeError(f"{unit.name} failed in {experiment}:\n{result.traceback}")
                yield config.format_dataset_name(repeat), unit.name, result.to_row()


# Inputs and versions.


def write_sweep_inputs(directory):
    shutil.copy(GOLDEN_DIRECTORY / "golden_sweep.toml", directory)
    shutil.copy(GOLDEN_DIRECTORY / "golden_plugins.py", directory)
    binary = make_cases()["binary"][0]
    frames = {
        "mixed": make_cases()["mixed"][0],
        "mixed_test": make_mixed_dataset(40, seed=8),
        "grouped": make_cases()["grouped"][0],
        "split": binary.assign(partition=np.where(binary.index % 4, "train", "test")),
        "unlabelled_rows": binary.assign(label=binary.label.mask(binary.index % 10 == 0)),
    }
    for name, frame in frames.items():
        frame.to_csv(directory / f"{name}.csv", index=False)


def get_unit_version(kind, name):
    """Return the version of a unit, with those of the shared steps that are past version 1."""
    units = get_plan_rows("unit")
    method = json.loads(units[(units.kind == kind) & (units.name == name)].method.iloc[0])
    # A plugin's version is a hash of its source. It is omitted, so that a change of that hash is
    # reported as a change of ids.
    versions = {key: method[key] for key in VERSION_KEYS if isinstance(method.get(key), int)}
    return versions | method.get("members", {})


def get_experiment_version(experiment):
    """Return the versions of the generator or the transforms that build an experiment's data."""
    datasets = get_plan_rows("dataset")
    generators = set(datasets[datasets.experiment == experiment].generator)
    names = [name for name in list_components()["generator"] if name in generators]
    version = {name: get_generator_version(name) for name in names}
    return version | {"transforms": get_transforms_version()}


# Each compute_*_entries function yields (key, version, values). Unversioned components give None.


def compute_result_id_entries():
    units = get_plan_rows("unit")
    is_selected = units.experiment.str.match("options_|run_plugin_estimators")
    for (kind, name), rows in units[is_selected].groupby(["kind", "name"]):
        unit_ids = dict(zip(rows.experiment, rows.unit_id))
        yield f"result_id/{kind}/{name}", get_unit_version(kind, name), unit_ids


def compute_dataset_id_entries():
    for experiment, rows in get_plan_rows("dataset").groupby("experiment"):
        dataset_ids = dict(sorted(zip(rows.dataset, rows.dataset_id)))
        yield f"dataset_id/{experiment}", get_experiment_version(experiment), dataset_ids


def compute_sweep_entries():
    """Pin the data that a sweep builds, through its shape and a few results on it."""
    units = get_plan_rows("unit")
    columns = ("value", "error", "brier", "cv_estimate")
    for experiment, rows in units[units.experiment.str.match("run_")].groupby("experiment"):
        values = {}
        for dataset, unit_name, row in run_experiment(experiment):
            shape = [row["n_samples"], row["n_features"], row["n_classes"]]
            scores = [row[column] for column in columns if row[column] is not None]
            values.setdefault(dataset, {"shape": shape})[unit_name] = scores
        version = get_experiment_version(experiment)
        for unit in rows[rows.kind != "hardness"].itertuples():
            version[unit.name] = list(get_unit_version(unit.kind, unit.name).values())
        _, kind, name = experiment.split("_", 2)
        yield f"sweep/{kind}/{name}", version, values


def compute_classifier_entries():
    options_by_case = {
        "binary": {},
        "multiclass": {"folds": 4, "metric": "balanced", "scale": "standard"},
        "mixed": {"folds": 3, "metric": "auc"},
        "wide": {"folds": 3, "metric": "log_loss"},
        "grouped": {"folds": 3, "metric": "f1", "scale": "minmax", "weighting": "sqrt"},
        "large": {"folds": 2},
    }
    for name in list_components()["classifier"]:
        for case, case_options in options_by_case.items():
            X, y, options = get_case(case)
            model = dmrun.Classifier(name, random_state=1, **options, **case_options).fit(X, y)
            # Shift the numeric features, so that a model cannot return a memorised label.
            new_rows = X[:SAMPLE_ROW_COUNT].assign(x0=X.x0 + 0.31, x1=X.x1 - 0.47)
            values = {
                "hyperparameters": model.best_params_,
                "scores": {key: score for key, score in model.scores_.items() if key != "settings"},
                "probabilities": model.predict_proba(new_rows),
                "labels": model.predict(new_rows),
            }
            yield f"classifier/{name}/{case}", get_unit_version("classifier", name), values


def compute_evaluate_entries():
    """Pin the metrics and splitting modes that the classifier entries do not use."""
    classifiers = ["nb", "knn", "logistic"]
    X, y, _ = get_case("binary")
    options_by_case = {
        "brier_stratified": {"metric": "brier", "stratify": True},
        "mcc_time": {"metric": "mcc", "time": np.arange(len(y))},
        "average_precision": {"metric": "average_precision", "positive": "a", "scale": "none"},
        "test_rows": {"test": make_numeric_dataset(60, 5, [0.65, 0.35], seed=9)},
    }
    version = {name: list(get_unit_version("classifier", name).values()) for name in classifiers}
    for case, options in options_by_case.items():
        frame = dmrun.evaluate(X.assign(label=y), classifiers=classifiers, **options)
        scores = frame.set_index("classifier").select_dtypes("number").drop(columns="seconds")
        best = {key: value for key, value in frame.attrs["best"][0].items() if key != "dataset"}
        yield f"evaluate/{case}", version, {"scores": scores.to_dict("index"), "best": best}


def compute_measure_entries():
    variants = {case: (case, {}) for case in make_cases()}
    variants["mixed_gower"] = ("mixed", {"distance": "gower", "scale": "minmax"})
    variants["multiclass_robust"] = ("multiclass", {"distance": "euclidean", "scale": "robust"})
    columns = {}
    for variant, (case, variant_options) in variants.items():
        X, y, options = get_case(case)
        frame = dmrun.measure(X, y, only="all", seed=1, **options, **variant_options)
        columns[variant] = frame.set_index("measure").value
    for name, values in pd.DataFrame(columns).to_dict("index").items():
        yield f"measure/{name}", get_unit_version("measure", name), values


def compute_property_entries():
    for case in ("multiclass", "mixed", "grouped", "clustered"):
        X, y, options = get_case(case)
        frame = dmrun.explain(X, y, folds=3, seed=1, **options)
        for row in frame.to_dict("records"):
            name = row["property"]
            if name not in list_components()["property"]:
                name += "_gain"  # The suffix of a property that has the name of a measure.
            values = {key: row[key] for key in ("found", "value", "low", "high", "columns")}
            yield f"property/{name}/{case}", get_unit_version("measure", name), values


def summarize_array(array):
    """Return the first rows, and a weighted mean that depends on every row and on their order."""
    array = np.asarray(array, float)
    weights = np.random.default_rng(0).random(len(array))
    return {"head": array[:2], "weighted_mean": np.average(array, axis=0, weights=weights)}


def hash_array(array):
    return hashlib.sha256(json.dumps(np.asarray(array).tolist()).encode()).hexdigest()[:16]


def compute_generator_entries():
    common_params = {"n_classes": 4, "n_features": 4, "n_samples": 101, "imbalance": 3}
    common_params |= {"nuisance": 1, "label_noise": 0.1}
    spread_params = {"sd": 0.7, "sd_type": "varying", "correlated": True}
    layout_names = ["4.2", "4.3", "4.4", "4.4-two", "4.5", "4.6", "4.7", "4.8"]
    specific_cases = {
        "gaussian": {"spread": spread_params},
        "uniform": {"spread": spread_params},
        "cauchy": {"spread": spread_params},
        "mixture": {"near": spread_params | {"groups_per_class": 3, "group_means": "near"}},
        "layout": {name: {"name": name} for name in layout_names},
        "broad": {f"seed_{seed}": {"seed": seed, "n_features": 5} for seed in range(2, 12)},
    }
    for name in list_components()["generator"]:
        cases = {"default": {}, "common": common_params} | specific_cases.get(name, {})
        for case, params in cases.items():
            X, y = dmrun.generate(name, **{"seed": 1} | params)
            values = {"shape": X.shape, "X": summarize_array(X), "y_hash": hash_array(y)}
            yield f"generator/{name}/{case}", {"version": get_generator_version(name)}, values


def compute_hardness_entries():
    version = {
        "hardness": list(get_unit_version("hardness", "hardness").values()),
        "blend": list(get_unit_version("classifier", "blend").values()),
    }
    for case in ("multiclass", "grouped"):
        X, y, options = get_case(case)
        frame = dmrun.hardness(X, y, seed=1, **options)
        numeric = frame.drop(columns=["label", "likely_label"])
        values = {column: summarize_array(numeric[column]) for column in numeric}
        values["likely_label"] = frame.likely_label[:SAMPLE_ROW_COUNT]
        yield f"hardness/{case}", version, values


def compute_predict_entries():
    variants = {
        "learned": ("binary", {}),
        "learned_measures_only": ("multiclass", {"measures_only": True, "metric": "balanced"}),
        "learned_grouped": ("grouped", {"metric": "auc"}),
        "neighbours": ("multiclass", {"method": "neighbours"}),
        "neighbours_measures_only": ("binary", {"method": "neighbours", "measures_only": True}),
        "thesis": ("binary", {"method": "thesis"}),
    }
    for variant, (case, variant_options) in variants.items():
        X, y, options = get_case(case)
        frame = dmrun.predict(X, y, seed=1, **options, **variant_options)
        predictions = frame.set_index("classifier").select_dtypes("number").sort_index()
        yield f"predict/{variant}", None, predictions.to_dict("index")


def compute_selector_entries():
    selector_params = {
        "forward": {},
        "backward": {"n_features": 3, "direction": "backward", "criterion": "mahalanobis"},
    }
    for case in ("multiclass", "mixed"):
        X, y, _ = get_case(case)
        for variant, params in selector_params.items():
            selector = dmrun.FeatureSelector(**params).fit(X, y)
            values = {"order": selector.order_, "criterion": selector.values_}
            yield f"selector/features_{variant}/{case}", None, values
        for method in ("edit", "condense", "both"):
            indices = dmrun.RowSelector(method).fit(X, y).sample_indices_
            values = {"row_count": len(indices), "indices_hash": hash_array(indices)}
            yield f"selector/rows_{method}/{case}", None, values


ENTRY_FUNCTIONS = {
    "result_id": compute_result_id_entries,
    "dataset_id": compute_dataset_id_entries,
    "sweep": compute_sweep_entries,
    "classifier": compute_classifier_entries,
    "evaluate": compute_evaluate_entries,
    "measure": compute_measure_entries,
    "property": compute_property_entries,
    "generator": compute_generator_entries,
    "hardness": compute_hardness_entries,
    "predict": compute_predict_entries,
    "selector": compute_selector_entries,
}


def convert_to_json(value, significant_digits=None):
    """Convert to JSON types. NaN becomes None, and infinities become strings."""
    if isinstance(value, np.ndarray | np.generic | pd.Series):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: convert_to_json(item, significant_digits) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item, significant_digits) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, float) and significant_digits:
        return float(f"{value:.{significant_digits}g}")
    return value


@functools.cache
def get_platform_id():
    """Return the CPU name and a hash of its features, their overrides and the library versions."""
    overrides = (
        "NUMBA_CPU_NAME",
        "NUMBA_CPU_FEATURES",
        "OPENBLAS_CORETYPE",
        "NPY_DISABLE_CPU_FEATURES",
    )
    description = [
        sys.platform,
        llvmlite.binding.get_host_cpu_features().flatten(),
        *(os.environ.get(name, "") for name in overrides),
        *(metadata.version(name) for name in ("numba", "numpy", "scipy", "scikit-learn")),
    ]
    return f"{llvmlite.binding.get_host_cpu_name()}-{hash_array(description)[:8]}"


def build_entry(key, version, values):
    entry = {"version": version}
    if PLATFORM_DEPENDENT_KEYS.match(key):
        entry["platform"] = get_platform_id()
    return convert_to_json(entry | {"values": values})


def compute_entries(kind):
    """Return the current entries of one kind, at full precision."""
    with warnings.catch_warnings(action="ignore", category=dmrun.DataWarning):
        return {
            key: build_entry(key, version, values)
            for key, version, values in ENTRY_FUNCTIONS[kind]()
        }


def read_entries():
    return json.loads(GOLDEN_PATH.read_text("utf-8"))


def write_entries(entries, path):
    lines = [f"{json.dumps(key)}: {json.dumps(entries[key])}" for key in sorted(entries)]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def find_differences(expected, actual, is_strict=True, path="values"):
    """Yield a description of each value that differs by more than the tolerance."""
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        for key in expected:
            if is_strict or key not in LOOSE_SKIPPED_FIELDS:
                yield from find_differences(expected[key], actual[key], is_strict, f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, item in enumerate(expected):
            yield from find_differences(item, actual[index], is_strict, f"{path}[{index}]")
    elif not is_close(expected, actual, STRICT_TOLERANCE if is_strict else LOOSE_TOLERANCE):
        yield f"{path}: expected {expected!r}, got {actual!r}"


def is_close(expected, actual, tolerance):
    if isinstance(expected, float) and isinstance(actual, float):
        return math.isclose(expected, actual, **tolerance)
    return expected == actual


def check_entry(key, expected, actual):
    """Return None if the entries match, or else a message that says how to fix the mismatch."""
    if expected is None:
        return f"{key} has no golden entry. Record it with `{RECORD_COMMAND}`."
    if actual is None:
        return f"{key} is no longer computed. Remove its entry with `{RECORD_COMMAND}`."
    if expected["version"] != actual["version"]:
        return (
            f"{key}: the version changed from {expected['version']} to {actual['version']}. "
            f"Record the values again with `{RECORD_COMMAND}`."
        )
    is_strict = expected.get("platform") == actual.get("platform")
    differences = list(find_differences(expected["values"], actual["values"], is_strict))
    if not differences:
        return None
    if key.startswith(("result_id/", "dataset_id/")):
        hint = (
            "Existing stores would recompute these results. Restore the ids or, if the change is "
            f"intended, run `{RECORD_COMMAND} --force`."
        )
    elif actual["version"] is None:
        hint = f"It has no version. If the change is intended, run `{RECORD_COMMAND}`."
    else:
        hint = (
            f"The version is still {actual['version']}, so stores would reuse stale results. "
            "Increase the version of the component or shared step that changed, then run "
            f"`{RECORD_COMMAND}`."
        )
    return f"{key}: {len(differences)} value(s) changed, such as {differences[0]}. {hint}"


def merge_entries(recorded, current, force=False):
    """Return the entries to record. Matching entries stay as they are, to keep diffs small.

    Raises ValueError if values changed under an unchanged version, unless ``force`` is true.
    ``force`` also replaces the entries of other platforms.
    """
    merged = {}
    errors = []
    for key, actual in current.items():
        expected = recorded.get(key)
        message = check_entry(key, expected, actual)
        if message is None and not (force and expected.get("platform") != actual.get("platform")):
            merged[key] = expected
            continue
        if message and expected and actual["version"] and expected["version"] == actual["version"]:
            errors.append(message)
        merged[key] = convert_to_json(actual, SIGNIFICANT_DIGITS)
    if errors and not force:
        raise ValueError("\n".join(errors))
    return merged


def main():
    parser = argparse.ArgumentParser(description="Record the golden values.")
    parser.add_argument(
        "--exact",
        type=Path,
        metavar="PATH",
        help="write full-precision values to PATH, and leave golden_values.json unchanged",
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="also record values that changed under an unchanged version, as after editing a case, "
        "and replace the entries of other platforms",
    )
    arguments = parser.parse_args()
    current = {}
    for kind in ENTRY_FUNCTIONS:
        current |= compute_entries(kind)
    if arguments.exact:
        write_entries(current, arguments.exact)
        return
    recorded = read_entries() if GOLDEN_PATH.exists() else {}
    try:
        write_entries(merge_entries(recorded, current, arguments.force), GOLDEN_PATH)
    except ValueError as error:
        sys.exit(f"Nothing was recorded.\n{error}")


if __name__ == "__main__":
    main()
