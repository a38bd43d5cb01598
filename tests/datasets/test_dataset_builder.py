"""Selection of the feature columns of a table."""

import numpy as np
import pandas as pd
import pytest

from dmrun import InputError
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.parsing.identifiers import ExclusionReason
from dmrun.utils.notices import NoticeCode
from dmrun.utils.option_names import Interface, use_interface
from tests.support.reference_tables import (
    REFERENCE_FINGERPRINT,
    REFERENCE_FRAME,
    ROWS_PER_SUBJECT,
    SORTED_FRAME,
    SORTED_ROW_COUNT,
    SUBJECT_IDS,
    get_notice_params,
    make_repeated_measurements,
)

RNG = np.random.default_rng(0)
ROW_INDICES = np.arange(SORTED_ROW_COUNT)


def get_feature_names(dataset):
    return [feature.name for feature in dataset.features]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("n", ROW_INDICES, ExclusionReason.ROW_NUMBER),
        ("n", RNG.permutation(ROW_INDICES) + 1, ExclusionReason.ROW_NUMBER),
        ("n", ROW_INDICES + 5000, ExclusionReason.ROW_NUMBER),
        ("CustomerID", RNG.integers(10**8, size=SORTED_ROW_COUNT), ExclusionReason.IDENTIFIER),
        ("Case no.", ROW_INDICES * 13, ExclusionReason.IDENTIFIER),
        ("code", [f"X{index}" for index in ROW_INDICES], ExclusionReason.IDENTIFIER),
        (
            "remark",
            [f"the visit number {index} went well" for index in ROW_INDICES],
            ExclusionReason.IDENTIFIER,
        ),
        ("label_id", np.repeat([1, 2], SORTED_ROW_COUNT // 2), ExclusionReason.IDENTIFIER),
    ],
)
def test_identifier_is_excluded_unless_in_keep(name, values, reason):
    frame = SORTED_FRAME.assign(**{name: values})
    dataset = load_dataset(frame)
    assert get_feature_names(dataset) == ["width"]
    assert get_notice_params(dataset.notices, NoticeCode.COLUMNS_EXCLUDED) == [
        {"column_names": [name], "reason": reason}
    ]
    dataset = load_dataset(frame, column_options=ColumnOptions(keep=[name]))
    assert get_feature_names(dataset) == ["width", name]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("height", np.sort(RNG.normal(size=SORTED_ROW_COUNT))),
        ("salary", np.sort(RNG.choice(90_000, SORTED_ROW_COUNT, replace=False))),
        ("age", np.sort(RNG.integers(18, 70, SORTED_ROW_COUNT))),
        ("acid", RNG.integers(100, size=SORTED_ROW_COUNT)),
        ("store_id", RNG.integers(5, size=SORTED_ROW_COUNT)),
        ("town", RNG.choice([f"t{index}" for index in range(45)], SORTED_ROW_COUNT)),
    ],
)
def test_measurement_or_repeated_code_is_a_feature(name, values):
    dataset = load_dataset(SORTED_FRAME.assign(**{name: values}))
    assert get_feature_names(dataset) == ["width", name]


def test_large_integers_in_first_column_without_header_are_excluded(load_text):
    identifiers = np.sort(np.random.default_rng(0).choice(10**8, 60) + 10**5)
    dataset = load_text(REFERENCE_FRAME.set_axis(identifiers).to_csv(header=False))
    assert dataset.fingerprint == REFERENCE_FINGERPRINT


@pytest.mark.parametrize(
    ("draw_values", "is_excluded"),
    [
        (lambda rng: rng.choice(9000, 200, replace=False) + 1000, True),
        (lambda rng: 20_000 + np.cumsum(rng.integers(1, 50, 200)), True),
        (lambda rng: rng.uniform(8, 9.3, 200) * 10 ** rng.binomial(5, 0.5, 200) * 1000, True),
        (lambda rng: rng.normal(50_000, 10_000, 200), False),
        (lambda rng: rng.lognormal(11, 0.6, 200), False),
    ],
    ids=["four_digits", "ascending", "four_to_nine_digits", "normal", "lognormal"],
)
def test_first_column_without_header_is_excluded_unless_a_measurement(
    draw_values, is_excluded, load_text
):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 2)), index=draw_values(rng).astype(int))
    dataset = load_text(frame.assign(label=rng.choice(["a", "b"], 200)).to_csv(header=False))
    assert get_feature_names(dataset) == (["x2", "x3"] if is_excluded else ["x1", "x2", "x3"])
    assert bool(get_notice_params(dataset.notices, NoticeCode.COLUMNS_EXCLUDED)) == is_excluded


def test_group_column_with_merged_cells_is_rejected():
    patient_ids = [
        None if row_index % ROWS_PER_SUBJECT else f"P{subject}"
        for row_index, subject in enumerate(SUBJECT_IDS)
    ]
    frame = make_repeated_measurements(patient_id=patient_ids)
    with pytest.raises(InputError, match=r"'patient_id' .* 400 rows, .* row 2\b"):
        load_dataset(frame, column_options=ColumnOptions(group="patient_id"))


@pytest.mark.parametrize(
    ("interface", "expected"), [(Interface.PYTHON, "`keep`"), (Interface.COMMAND_LINE, "--keep")]
)
def test_error_spells_option_for_the_current_interface(interface, expected):
    frame = SORTED_FRAME.assign(width=ROW_INDICES).rename(columns={"width": "id"})
    with use_interface(interface), pytest.raises(InputError, match=expected):
        load_dataset(frame)
