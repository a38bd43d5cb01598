"""Two configurations that can give different values never share an id.

The configurations are derived from the fields of the option classes. A new field therefore fails
these tests until it enters the ids, or is listed here as one that cannot change a value.
"""

import dataclasses
import datetime
import random
import typing
from pathlib import Path
from types import NoneType, UnionType

import numpy as np
import pytest

from dmrun import diagnostics
from dmrun.datasets.dataset import Dataset
from dmrun.datasets.transforms.builtin import TransformConfig
from dmrun.generators import GENERATORS, CommonGeneratorParams
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.model_selection.labelled_data import LabelledData
from dmrun.learning.models import estimator_adapter
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.preprocessing.feature_table import Feature
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.ids import compute_digest
from dmrun.runner.jobs import work_units
from dmrun.runner.jobs.execution_options import ExecutionOptions
from dmrun.runner.jobs.generator_spec import GeneratorSpec, get_generator_defaults
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.transform_pipeline import TransformPipeline
from dmrun.runner.jobs.work_units import ClassifierUnit, HardnessUnit, MeasureUnit, PropertyUnit
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.sweep.plan import build_plan
from dmrun.runner.sweep.spec import ExperimentDefaultsSpec
from dmrun.utils.progress import Progress

SAMPLE_COUNT = 1500
VALUES_BY_TYPE = {
    bool: [False, True],
    int: [3, 4],
    float: [0.25, 1.0],
    str: ["a", "b"],
    NoneType: [None],
    Plugin: [Plugin("first", "f"), Plugin("second", "f")],
    ExecutionOptions: [ExecutionOptions(), ExecutionOptions(time_limit=1.0)],
}
PLUGIN = Plugin("custom", "f")
VALIDATION_FIELDS = {"folds", "inner_folds", "stratify", "time_limit"}
MEASURE_IGNORED_FIELDS = {*VALIDATION_FIELDS, "uses_class_names"}
# Each unit, with the fields that cannot change its values. `Job.seed` replaces every unit's seed.
UNIT_CASES = {
    "measure": (MeasureUnit("loo_1nn_error"), MEASURE_IGNORED_FIELDS),
    "custom measure": (MeasureUnit("f", plugin=PLUGIN), VALIDATION_FIELDS),
    "hardness": (HardnessUnit(), {*MEASURE_IGNORED_FIELDS, "metric", "weighting"}),
    "classifier": (ClassifierUnit("nb"), {"distance", "time_limit"}),
    "custom classifier": (ClassifierUnit("f", plugin=PLUGIN), {"distance", "time_limit"}),
    "blend": (ClassifierUnit("blend"), {"distance"}),
    "property": (PropertyUnit("interactions"), {"distance", "inner_folds"}),
}


def list_values(annotation):
    """Return distinct values of the type `annotation`."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is typing.Literal:
        return list(arguments)
    if origin is typing.Annotated:
        return list_values(arguments[0])
    if origin in (typing.Union, UnionType):
        return [value for member in arguments for value in list_values(member)]
    return VALUES_BY_TYPE[annotation]


def list_field_values(option_class, excluded_names=()):
    annotations = typing.get_type_hints(option_class)
    return {
        field.name: list_values(annotations[field.name])
        for field in dataclasses.fields(option_class)
        if field.name not in excluded_names
    }


def draw_configs(values_by_field, count=SAMPLE_COUNT):
    """Yield random configurations, each followed by a copy with one to three fields drawn again."""
    rng = random.Random(0)
    for _ in range(count // 2):
        config = {name: rng.choice(values) for name, values in values_by_field.items()}
        yield dict(config)
        names = rng.sample(list(config), rng.randint(1, 3))
        yield config | {name: rng.choice(values_by_field[name]) for name in names}


def draw_units(template, count=SAMPLE_COUNT):
    option_values = list_field_values(EvaluationOptions)
    excluded_names = {"name", "options", "plugin", "candidates", "base_classifier"}
    unit_values = list_field_values(type(template), excluded_names)
    if isinstance(template, ClassifierUnit):
        unit_values["candidates"] = [None, ({"a": 1},), ({"a": 2},), ({"a": 1}, {"a": 2})]
        unit_values["base_classifier"] = [None] if template.plugin else [None, template.name]
    if template.plugin:
        unit_values["plugin"] = VALUES_BY_TYPE[Plugin]
    for config in draw_configs(option_values | unit_values, count):
        options = EvaluationOptions(**{name: config.pop(name) for name in option_values})
        yield dataclasses.replace(template, options=options, **config)


def describe_unit(unit, ignored_names):
    """Return the fields that can change the values of `unit`, with their defaults resolved."""
    fields = {field.name: getattr(unit, field.name) for field in dataclasses.fields(unit)}
    fields |= dataclasses.asdict(fields.pop("options"))
    fields |= {"scale": unit.scale, "weighting": unit.weighting}
    # The execution options change no value, except through the time limit of a blend.
    fields["time_limit"] = unit.time_limit
    ignored_names = {"seed", "execution", *ignored_names}
    if not unit.is_cross_validated:
        ignored_names.add("metric")  # It acts only through the resolved weighting.
    if fields.get("splitter"):
        ignored_names.add("folds")
    if fields.get("inner_splitter"):
        ignored_names.add("inner_folds")
    if not unit.plugins:
        ignored_names.add("uses_class_names")
    return {name: value for name, value in fields.items() if name not in ignored_names}


def assert_ids_are_one_to_one(ids_and_descriptions):
    """Require equal ids for equal descriptions too, since a needless change recomputes results."""
    description_by_id = {}
    id_by_description = {}
    for identifier, description in ids_and_descriptions:
        assert description_by_id.setdefault(identifier, description) == description
        assert id_by_description.setdefault(repr(description), identifier) == identifier
    assert len(description_by_id) > 10


@pytest.mark.parametrize(("template", "ignored_names"), UNIT_CASES.values(), ids=UNIT_CASES)
def test_unit_id_identifies_every_field_that_can_change_a_value(template, ignored_names):
    assert_ids_are_one_to_one(
        (unit.id, describe_unit(unit, ignored_names)) for unit in draw_units(template)
    )


@pytest.mark.parametrize("case", ["measure", "hardness", "classifier"])
def test_units_with_equal_ids_compute_equal_values(case):
    rng = np.random.default_rng(0)
    dataset = Dataset.from_arrays("", rng.exponential(size=(40, 3)), rng.random(40) < 0.3)

    def compute_values(unit):
        [result] = compute_job(Job(None, dataset, 0, (unit,)))
        assert not result.failure, result.traceback
        return result.to_row() | {"seconds": None, "details": result.detail_tables}

    unit_by_id = {}
    pair_count = 0
    for unit in draw_units(UNIT_CASES[case][0], 2 * SAMPLE_COUNT):
        previous_unit = unit_by_id.setdefault(unit.id, unit)
        if previous_unit != unit and not unit.plugins and pair_count < 20:
            np.testing.assert_equal(compute_values(unit), compute_values(previous_unit))
            pair_count += 1
    assert pair_count == 20


def test_transform_id_identifies_every_field():
    def describe_transforms(config):
        return config | {"noisy_test": config["noisy_test"] and config["label_noise"] > 0}

    values_by_field = list_field_values(TransformConfig)
    for field in dataclasses.fields(TransformConfig):
        values_by_field[field.name] = [*values_by_field[field.name], field.default]
    assert_ids_are_one_to_one(
        (TransformPipeline({}, TransformConfig(**config)).id, describe_transforms(config))
        for config in draw_configs(values_by_field)
    )


@pytest.mark.parametrize("name", GENERATORS)
def test_generator_id_identifies_every_parameter(name):
    annotations = typing.get_type_hints(GENERATORS[name].sample_features)
    values_by_field = {key: list_values(annotations[key]) for key in get_generator_defaults(name)}
    # `build_generator_spec` converts samples_per_class to n_samples.
    values_by_field |= list_field_values(CommonGeneratorParams, {"samples_per_class"})
    assert_ids_are_one_to_one(
        (GeneratorSpec(name, config).id, config) for config in draw_configs(values_by_field, 200)
    )


def test_dataset_fingerprint_identifies_every_field():
    X = np.arange(6.0).reshape(6, 1)
    rows = np.arange(6)
    dataset = Dataset.from_arrays("", X, rows > 3)
    values_by_field = {
        "values": [X, X[::-1]],
        "features": [dataset.features, (Feature("x1", "category", tuple("abcdef")),)],
        "labels": [dataset.labels, dataset.labels[::-1]],
        "sample_weights": [None, rows + 1.0, rows + 2.0],
        "groups": [None, rows // 2, rows // 3],
        "times": [None, rows + 1.0, rows + 2.0],
        "predefined_splits": [(), ((rows[:3], rows[3:]),), ((rows[:4], rows[4:]),)],
        "positive_class_index": [0, 1],
        "test_data": [None, dataset, dataset.take_rows(rows[1:])],
    }
    # Transforms set the first two. `DatasetConfig` and `WorkUnit.get_stored_id` cover the others.
    other_names = {"true_labels", "resampled_mask", "test_row_numbers", "class_names"}
    other_names.add("has_feature_drift")  # It is a function of the other fields.
    field_names = {field.name for field in dataclasses.fields(LabelledData)}
    assert field_names == values_by_field.keys() | other_names

    def compute_fingerprint(indices):
        changes = {name: values_by_field[name][index] for name, index in indices.items()}
        return dataclasses.replace(dataset, **changes).fingerprint

    indices_by_field = {name: range(len(values)) for name, values in values_by_field.items()}
    assert_ids_are_one_to_one(
        (compute_fingerprint(indices), indices) for indices in draw_configs(indices_by_field)
    )


def test_plugin_id_identifies_every_field():
    # An object in memory has no stored results, and `file_digests` describes the bundle.
    names = {field.name for field in dataclasses.fields(Plugin)} - {"in_memory_object", "bundle"}
    values = ["", "1", 1, 1.0, True, {"a": 1}, {"b": 1}, datetime.date(2020, 1, 2), "2020-01-02"]
    assert_ids_are_one_to_one(
        (Plugin(**config).id, repr(config))
        for config in draw_configs(dict.fromkeys(sorted(names), values))
    )


def test_every_sweep_option_changes_a_result_id(tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n" + "".join(f"{i}.5,{i % 3}\n" for i in range(30)))

    def list_result_ids(option_line):
        sweep_text = f"{option_line}\nclassifiers = 'blend'\nmeasures = 'loo_1nn_error'\n"
        (tmp_path / "a.toml").write_text(sweep_text + "experiment.a.datasets = 'data.csv'")
        table = build_plan(tmp_path / "a.toml", Progress()).to_table()
        return table.select(["dataset_id", "unit_id"]).to_pylist()

    default_ids = list_result_ids("")
    annotations = typing.get_type_hints(ExperimentDefaultsSpec) | {"folds": int, "inner_folds": int}
    for name in ExperimentDefaultsSpec.model_fields.keys() - {"classifiers", "measures"}:
        literals = [
            str(value).lower() if isinstance(value, bool) else repr(value)
            for value in list_values(annotations[name])
            if value is not None
        ]
        assert any(list_result_ids(f"{name} = {text}") != default_ids for text in literals), name


@pytest.mark.parametrize("case", ["blend", "property"])
def test_each_version_is_identified_separately(case, monkeypatch):
    template = UNIT_CASES[case][0]
    names = ["blend", *template.member_names]
    if case == "property":
        names += work_units.PROPERTY_CLASSIFIERS
    names = list(dict.fromkeys(names))
    unit_ids = {dataclasses.replace(template).id}
    for name in names:
        with monkeypatch.context() as patch:
            classifier = dataclasses.replace(
                CLASSIFIERS[name], version=CLASSIFIERS[name].version + 1
            )
            patch.setattr(work_units, "CLASSIFIERS", {**CLASSIFIERS, name: classifier})
            unit_ids.add(dataclasses.replace(template).id)
    monkeypatch.setattr(diagnostics, "VERSION", diagnostics.VERSION + 1)
    unit_ids.add(dataclasses.replace(template).id)
    assert len(unit_ids) == 1 + len(names) + (case == "property")


def test_adapter_version_changes_only_ids_of_custom_units(monkeypatch):
    def list_ids():
        return [dataclasses.replace(unit).id for unit, _ in UNIT_CASES.values()]

    original_ids = list_ids()
    monkeypatch.setattr(estimator_adapter, "VERSION", estimator_adapter.VERSION + 1)
    is_changed = [old != new for old, new in zip(original_ids, list_ids())]
    assert is_changed == [unit.plugin is not None for unit, _ in UNIT_CASES.values()]


@pytest.mark.parametrize("value", [object(), Path("a"), b"a", {1}, {1: "a"}, [np.zeros(2)]])
def test_compute_digest_rejects_unknown_types(value):
    with pytest.raises(TypeError):
        compute_digest(value)


def test_compute_digest_treats_numpy_integer_as_int():
    assert compute_digest(np.int64(3)) == compute_digest(3) != compute_digest("3")
