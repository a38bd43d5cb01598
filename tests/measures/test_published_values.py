"""Comparisons with the values in DCoL's manual and ECoL's tests, and with pymfe."""

import warnings

import pytest
from sklearn.datasets import load_breast_cancer, load_iris

from tests.support.helpers import compute_measure_values, make_blobs

DCOL_SCALES = ("none", "minmax", "standard")
# A tuple has one value for each of DCOL_SCALES. A single value applies to all of them.
DCOL_VALUES = {
    "cancer": {
        "F1": 3.405,
        "F3": 0.517,
        "N1": (0.135, 0.072, 0.083),
        "N2": (0.160, 0.558, 0.589),
        "N3": (0.084, 0.047, 0.049),
        "T1": (0.794, 0.998, 0.995),
    },
    "diabetes": {
        "F1": 0.576,
        "F2": 0.252,
        "F3": 0.007,
        "N1": (0.467, 0.438, 0.449),
        "N2": (0.828, 0.840, 0.846),
        "N3": (0.320, 0.294, 0.293),
        "T1": (1.000, 0.999, 0.999),
    },
}
# The values for iris are strings, to preserve the published precision.
ECOL_VALUES = {
    "F1": "0.05862828",
    "F2": "0.006381766",
    "F3": "0.123333",
    "F4": "0.043333",
    "N1": "0.106667",
    "N2": "0.198144",
    "N3": "0.06",
    "T1": "0.12",
}
PYMFE_SYMBOLS = "f1 f2 f3 f4 l1 l2 n1 n2 n3 t1 t2 t3 t4 lsc density clscoef hubs c1 c2"
# pymfe's SVM solver stops early, and its T1 breaks ties between equal row counts differently.
PYMFE_TOLERANCES = {"l1": 0.005, "l2": 0.01, "t1": 0.01}


@pytest.mark.parametrize("dataset_name", DCOL_VALUES)
@pytest.mark.parametrize("scale", DCOL_SCALES)
def test_review_measures_match_dcol_manual(dataset_name, scale):
    published_values = DCOL_VALUES[dataset_name]
    arguments = load_breast_cancer(return_X_y=True) if dataset_name == "cancer" else [dataset_name]
    symbols = [f"review.{symbol}" for symbol in published_values]
    values = compute_measure_values(*arguments, only=symbols, scale=scale)
    expected = [
        value[DCOL_SCALES.index(scale)] if isinstance(value, tuple) else value
        for value in published_values.values()
    ]
    assert list(values.round(3)) == expected


def test_overlap_volume_matches_dcol_manual():
    value = compute_measure_values(*load_breast_cancer(return_X_y=True), "review.F2").item()
    assert f"{value:.3e}" == "5.683e-11"


@pytest.mark.parametrize(("symbol", "expected"), ECOL_VALUES.items())
def test_lorena_measure_matches_ecol(symbol, expected):
    value = compute_measure_values(*load_iris(return_X_y=True), only=f"lorena.{symbol}").item()
    decimal_count = len(expected.removeprefix("0."))
    assert f"{value:.{decimal_count}f}" == expected


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 4])
def test_lorena_measures_match_pymfe(class_count):
    from pymfe.mfe import MFE

    X, y = make_blobs(240, 5, class_count)
    with warnings.catch_warnings(action="ignore"):
        extractor = MFE(groups=["complexity"], summary=["mean", "min"], random_state=0)
        pymfe_values = dict(zip(*extractor.fit(X, y).extract()))
    pymfe_values["f1"] = pymfe_values["f1.min"]
    pymfe_values["clscoef"] = pymfe_values["cls_coef"]
    for symbol in PYMFE_SYMBOLS.split():
        value = compute_measure_values(X, y, f"lorena.{symbol}", scale="none").item()
        expected = pymfe_values.get(symbol, pymfe_values.get(f"{symbol}.mean"))
        assert value == pytest.approx(expected, abs=PYMFE_TOLERANCES.get(symbol, 1e-6)), symbol
