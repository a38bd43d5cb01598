import hashlib
import io
import json
import pickle
from enum import Enum
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import dmrun
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.serialization.schema import RECORD_SCHEMAS
from tests.support.helpers import make_blobs, run_dmrun

# A blend that contains every record type of format 1. Never regenerate a released format's fixture.
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "model_format_1_blend"
FIXTURE_MODEL_PATH = FIXTURE_DIRECTORY / "model.dmrun"
HEADER_LENGTH = len(b"dmrun model, format 1\n") + 64
ROW_COUNT = 150


def make_mixed_type_table(seed=0):
    """Return numbers with missing values, a date, text, and low and high-cardinality categories."""
    rng = np.random.default_rng(seed)
    X, y = make_blobs(ROW_COUNT, 2, 3)
    X[rng.random(ROW_COUNT) < 0.1, 0] = np.nan
    words = np.array(
        [prefix + suffix for prefix in "bcdfglmnpr" for suffix in ("at", "ot", "ip", "ug")]
    )
    shop_indices = rng.permutation(ROW_COUNT) % len(words)
    return pd.DataFrame(X, columns=["dose", "größe"]).assign(
        colour=rng.choice(["red", "green", "blue"], ROW_COUNT),
        day=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(300, size=ROW_COUNT), "D"),
        remark=[" ".join(np.roll(words, -offset)[:12:2]) for offset in shop_indices + y // 2],
        shop=words[shop_indices],
        town=words[(shop_indices + rng.integers(2, size=ROW_COUNT)) % len(words)],
        outcome=np.array(["ill", "well", "unsure"])[y],
    )


def read_fixture_payload():
    """Return the entries and the arrays of the fixture model."""
    payload = FIXTURE_MODEL_PATH.read_bytes().split(b"\n", 2)[2]
    with np.load(io.BytesIO(payload)) as archive:
        json_array, *arrays = (archive[name] for name in archive.files)
    return json.loads(json_array.tobytes()), arrays


def write_payload(path, entries, arrays):
    """Write a model file with a correct checksum for any `entries` and `arrays`."""
    buffer = io.BytesIO()
    np.savez(buffer, np.frombuffer(json.dumps(entries).encode(), np.uint8), *arrays)
    checksum = hashlib.sha256(buffer.getvalue()).hexdigest().encode()
    path.write_bytes(b"dmrun model, format 1\n" + checksum + b"\n" + buffer.getvalue())


class UnpickleMarker:
    """An object that creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.dmrun"


@pytest.fixture
def saved_model_bytes(cli):
    """Train k-NN on iris, save it as model.dmrun, and return the file's contents."""
    cli("train", "iris", "-o", "model.dmrun", "--classifier", "knn")
    return Path("model.dmrun").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("classifier_name", CLASSIFIERS)
def test_round_trip_preserves_predictions_and_attributes(classifier_name, model_path):
    X_train = make_mixed_type_table()
    y_train = X_train.pop("outcome")
    X_test = make_mixed_type_table(seed=1).assign(shop="unseen")
    model = dmrun.Classifier(classifier_name, folds=2, group="none", time="none")
    model.fit(X_train, y_train)
    model.save(model_path)
    loaded_model = dmrun.load_model(model_path)
    assert np.array_equal(loaded_model.predict_proba(X_test), model.predict_proba(X_test))
    assert np.array_equal(loaded_model.predict(X_test), model.predict(X_test))
    for attribute_name in ("name", "scores_", "best_params_", "notices_", "n_features_in_"):
        assert getattr(loaded_model, attribute_name) == getattr(model, attribute_name)
    assert list(loaded_model.feature_names_in_) == list(X_train)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[3, 10], [True, False], [1.0, 2.0], ["01", "1"]], ids=str)
def test_round_trip_preserves_label_dtype_and_feature_screening(labels, tmp_path):
    X, y = make_blobs(60, 400, 2)
    class_labels = np.array(labels)
    model = dmrun.Classifier("gauss").fit(X, class_labels[y])
    model.save(tmp_path / "model")
    y_predicted = dmrun.load_model(tmp_path / "model").predict(X)
    assert y_predicted.dtype == class_labels.dtype
    assert y_predicted.tolist() == model.predict(X).tolist()


@pytest.mark.extended
def test_saved_model_in_subprocess_matches_direct_classification(cli, tmp_path):
    table = make_mixed_type_table()[["dose", "colour", "day"]]
    table = table.assign(label=np.arange(ROW_COUNT) % 3 * 5)
    table.to_csv("train.csv", index=False)
    # Columns must be matched by name, and dates parsed with the training file's format.
    table[["day", "colour", "dose"]].to_csv("new.csv", index=False)
    assert "model.bin" in cli("train", "train.csv", "--output", "model.bin").out

    arguments = ["new.csv", "--probabilities", "--format", "csv"]
    direct_result = cli("classify", "train.csv", *arguments)
    subprocess_result = run_dmrun("classify", "model.bin", *arguments, cwd=tmp_path)
    assert subprocess_result.stdout == direct_result.out
    assert subprocess_result.stderr.splitlines()[-1] in direct_result.err
    expected_labels = direct_result.frame().label.tolist()
    assert dmrun.load_model("model.bin").predict(table).tolist() == expected_labels
    assert f"{ROW_COUNT} labelled rows" in cli("classify", "model.bin", "train.csv").err


def test_format_1_blend_returns_recorded_probabilities():
    table = pd.read_csv(FIXTURE_DIRECTORY / "rows.csv")
    model = dmrun.load_model(FIXTURE_MODEL_PATH)
    expected = table[[f"p_{class_name}" for class_name in model.classes_]].to_numpy()
    assert model.predict_proba(table) == pytest.approx(expected, abs=1e-5)


def test_format_1_blend_contains_every_record_type():
    entries, _ = read_fixture_payload()
    assert {stored_name for stored_name, _ in entries} >= set(RECORD_SCHEMAS)


def test_load_model_rejects_truncation_and_bit_flips(model_path):
    original_bytes = FIXTURE_MODEL_PATH.read_bytes()
    corrupt_contents = [original_bytes[:size] for size in (0, 5, 22, 90, len(original_bytes) - 1)]
    corrupt_contents.append(original_bytes + b"x")
    random_offsets = np.random.default_rng(0).integers(len(original_bytes), size=50)
    for offset in (*range(HEADER_LENGTH), *random_offsets):
        content = bytearray(original_bytes)
        content[offset] ^= 1
        corrupt_contents.append(content)
    for content in corrupt_contents:
        model_path.write_bytes(content)
        with pytest.raises(dmrun.InputError, match="corrupt"):
            dmrun.load_model(model_path)


def test_load_model_accepts_unmodified_payload_with_recomputed_checksum(model_path):
    write_payload(model_path, *read_fixture_payload())
    assert dmrun.load_model(model_path).name == "blend"


def test_load_model_rejects_unknown_record_type(model_path):
    write_payload(model_path, [["os.system", {}]], [])
    with pytest.raises(dmrun.InputError, match="corrupt"):
        dmrun.load_model(model_path)


@pytest.mark.parametrize(
    ("stored_name", "field_name"),
    [
        ("Nodes", "left_child"),
        ("Tree", "column"),
        ("Neighbours", "y"),
        ("SupportVectors", "starts"),
    ],
)
def test_load_model_rejects_out_of_bounds_indices(stored_name, field_name, model_path):
    entries, arrays = read_fixture_payload()
    fields = next(contents for name, contents in entries if name == stored_name)
    (entry_index,) = fields[field_name]
    _, array_index = entries[entry_index]
    arrays[array_index] = arrays[array_index] + 9999
    write_payload(model_path, entries, arrays)
    with pytest.raises(dmrun.InputError, match="corrupt"):
        dmrun.load_model(model_path)


def test_load_model_does_not_unpickle(model_path, tmp_path):
    marker = UnpickleMarker(tmp_path / "unpickled")
    entries, arrays = read_fixture_payload()
    write_payload(model_path, entries, [*arrays, np.array([marker])])
    with pytest.raises(dmrun.InputError, match="corrupt"):
        dmrun.load_model(model_path)
    model_path.write_bytes(pickle.dumps(marker))
    with pytest.raises(dmrun.InputError, match="not a model"):
        dmrun.load_model(model_path)
    assert not marker.path.exists()
    pickle.loads(model_path.read_bytes())
    assert marker.path.exists()


def test_train_reports_members_that_store_training_rows(cli):
    output = cli("train", "iris", "-o", "model.dmrun", "--classifier", "knn").out
    assert "knn" in " ".join(output.split()).rpartition("training rows")[2]


def test_classify_rejects_newer_format(cli, saved_model_bytes):
    Path("newer.dmrun").write_bytes(saved_model_bytes.replace(b"format 2", b"format 3", 1))
    error_text = cli("classify", "newer.dmrun", "iris", status=2).err
    assert "format 3" in error_text
    assert "Upgrade" in error_text


def test_classify_detects_truncated_model_by_suffix(cli, saved_model_bytes):
    Path("truncated.dmrun").write_bytes(saved_model_bytes[:9])
    assert "corrupt" in cli("classify", "truncated.dmrun", "iris", status=2).err


@pytest.mark.parametrize(
    ("arguments", "expected_fragments"),
    [
        (["classify", "iris", "model.dmrun"], ["model.dmrun", "first"]),
        (["classify", "model.dmrun", "iris", "--metric", "auc"], ["dmrun train"]),
        (["classify", "model.dmrun", "sonar"], ["sonar", "sepallength"]),
        (["train", "iris", "-o", "missing/model.dmrun"], ["missing/model.dmrun", "exist"]),
        (["train", "iris", "-o", "model.dmrun", "--classifier", "sklearn.svm:SVC"], ["pickle"]),
    ],
    ids=["swapped_paths", "training_option", "missing_column", "missing_directory", "estimator"],
)
def test_invalid_model_command_fails_and_preserves_model(
    arguments, expected_fragments, cli, saved_model_bytes
):
    error_text = cli(*arguments, status=2).err
    for fragment in expected_fragments:
        assert fragment in error_text
    assert Path("model.dmrun").read_bytes() == saved_model_bytes


def test_train_overwrites_only_model_files(cli, saved_model_bytes):
    Path("notes.txt").write_text("user data")
    error_text = cli("train", "iris", "-o", "notes.txt", status=2).err
    assert "notes.txt exists and is not a model file" in error_text
    assert Path("notes.txt").read_text() == "user data"
    cli("train", "iris", "-o", "model.dmrun", "--classifier", "nb")
    assert Path("model.dmrun").read_bytes() != saved_model_bytes


def test_save_rejects_custom_estimator(saved_model_bytes):
    with pytest.raises(dmrun.InputError, match="pickle"):
        dmrun.Classifier(GaussianNB()).fit(*make_blobs()).save("model.dmrun")
    assert Path("model.dmrun").read_bytes() == saved_model_bytes


def test_save_rejects_non_serializable_labels(saved_model_bytes):
    X, y = make_blobs()
    members = list(Enum("Colour", "RED GREEN BLUE"))
    model = dmrun.Classifier("nb").fit(X, [members[label] for label in y])
    with pytest.raises(dmrun.InputError, match="Colour is not serializable"):
        model.save("model.dmrun")
    assert Path("model.dmrun").read_bytes() == saved_model_bytes
