"""Models that a released version saved must load, and must predict as they did.

dmrun 0.2.0 wrote tests/fixtures/model_format_1, by

    python tests/fixtures/write_model_fixtures.py tests/fixtures/model_format_1

The outputs in expected.json are those of the fitted models, which had not been reloaded. Never
regenerate these fixtures: users have files like them.
"""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmrun

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "model_format_1"
EXPECTED = json.loads((FORMAT_1_DIRECTORY / "expected.json").read_text("utf-8"))
# Some models predict in float32, where rounding depends on the CPU.
PROBABILITY_TOLERANCE = 1e-5
CONTAINER_TYPES = {"array", "dict", "list", "objects", "tuple"}
# These are names in the file format, which are independent of the Python class names.
FORMAT_1_RECORD_TYPES = {
    *("Trained", "Errors", "Options", "Reading", "Origin", "Feature", "Notation", "Transformer"),
    *("Encoder", "Scaling", "Indicators", "Words", "LevelScores", "CombinationScores"),
    *("WordScores", "FinalModel", "BlendedModel", "Linear", "Additive", "Curves", "Network"),
    *("Tree", "Neighbours", "SupportVectors", "KernelRidge", "GaussianModel", "Mixture"),
    *("BoostedTrees", "Forest", "BinnedTrees", "Nodes", "Bins"),
}


def get_model_path(model_name):
    return FORMAT_1_DIRECTORY / f"{model_name}.dmrun"


def read_entries(path):
    """Return the ``(type name, contents)`` entries and the arrays of a file, without dmrun."""
    header, _, body = path.read_bytes().split(b"\n", 2)
    assert header in (b"dmrun model, format 1", b"dmrun model, format 2")
    with np.load(io.BytesIO(body)) as archive:
        description, *arrays = (archive[f"arr_{index}"] for index in range(len(archive.files)))
    return json.loads(description.tobytes()), arrays


def read_record_tree(path):
    """Return a file's root record with its references resolved, independent of entry order."""
    entries, arrays = read_entries(path)

    def resolve_value(value):
        if not isinstance(value, list):
            return repr(value)  # NaN then compares equal to itself.
        type_name, contents = entries[value[0]]
        if type_name == "array":
            array = arrays[contents]
            return array.dtype.str, array.shape, array.tobytes()
        if isinstance(contents, dict):
            return type_name, {key: resolve_value(item) for key, item in contents.items()}
        return type_name, [resolve_value(item) for item in contents]

    return resolve_value([len(entries) - 1])


def collect_field_values(record_type, field):
    return {
        contents[field]
        for model_name in EXPECTED
        for type_name, contents in read_entries(get_model_path(model_name))[0]
        if type_name == record_type
    }


@pytest.mark.parametrize("model_name", EXPECTED)
def test_format_1_model_returns_recorded_predictions(model_name):
    expected = EXPECTED[model_name]
    input_rows = pd.read_csv(FORMAT_1_DIRECTORY / expected["input"])
    model = dmrun.load_model(get_model_path(model_name))
    assert model.classes_.tolist() == expected["classes"]
    assert model.predict(input_rows).tolist() == expected["labels"]
    np.testing.assert_allclose(
        model.predict_proba(input_rows),
        expected["probabilities"],
        rtol=0,
        atol=PROBABILITY_TOLERANCE,
    )


@pytest.mark.parametrize("model_name", EXPECTED)
def test_format_1_model_has_recorded_attributes(model_name):
    expected = EXPECTED[model_name]
    model = dmrun.load_model(get_model_path(model_name))
    assert model.name == expected["classifier"]
    assert model.best_params_ == expected["hyperparameters"]
    assert {key: model.scores_[key] for key in expected["scores"]} == expected["scores"]


@pytest.mark.parametrize("model_name", EXPECTED)
def test_format_1_round_trip_preserves_stored_names_and_values(model_name, tmp_path):
    dmrun.load_model(get_model_path(model_name)).save(tmp_path / "copy.dmrun")
    assert read_record_tree(tmp_path / "copy.dmrun") == read_record_tree(get_model_path(model_name))


def test_format_1_fixtures_contain_every_record_type():
    type_names = {
        type_name
        for model_name in EXPECTED
        for type_name, _ in read_entries(get_model_path(model_name))[0]
    }
    assert type_names - CONTAINER_TYPES == FORMAT_1_RECORD_TYPES


@pytest.mark.parametrize(
    ("record_type", "field", "expected"),
    [
        ("Feature", "kind", {"number", "date", "category", "text"}),
        ("FinalModel", "gives", {"probabilities", "logits", "margins"}),
        ("Scaling", "scale", {"robust", "standard", "minmax", "none", "centred"}),
    ],
)
def test_format_1_fixtures_contain_every_enumerated_value(record_type, field, expected):
    assert collect_field_values(record_type, field) == expected
