"""New rows are matched one to one, and no row changes how another is read."""

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun import InputError

pytestmark = pytest.mark.filterwarnings("ignore::dmrun.DataWarning")

ROW_COUNT = 120
# The first two cells of each column are in the training notation.
NEW_CELLS_BY_COLUMN = {
    "day": ["02/11/2020", "25/12/2020", "02/13/2020", "2020-03-04", "20200304", "3.4.2020", ""],
    "iso": ["2020-03-04", "2020-05-06", "25/01/2020", "01/25/2020", "02/11/2020", "1583280000"],
    "season": ["2010-11", "2015-16", "2011-12", "2003-04"],
    "stamp": ["2020-03-04 05:00Z", "2020-03-04 19:00+02:00", "2020-03-04 05:00", "NA"],
    "price": ["1.250", "7.5", "1,250", "3,5", "1,250.5", "1.250,5", "900", "-999"],
    "count": ["1200", "850", "1.250", "1,250", "2.5", "2,5", "1.200.500"],
    "weight": ["70 kg", "1.5 kg", "66", "66 lb", "1.250 kg", "1,250 kg"],
    "paid": ["true", "false", "1", "TRUE", ""],
    "size": ["small", "1.5", "1,5", "SMALL", "huge", ""],
    "note": ["red fox", "blue owl runs", "unseen words", "red red owl", ""],
}


def make_training_frame(rng):
    days = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(360, size=ROW_COUNT), "D")
    stamps = days + pd.to_timedelta(rng.integers(24, size=ROW_COUNT), "h")
    words = ["red", "blue", "fox", "owl", "runs", "sleeps", "green", "cat"]
    frame = pd.DataFrame(
        {
            "day": days.strftime("%d/%m/%Y"),
            "iso": rng.permutation(days.strftime("%Y-%m-%d")),
            "season": [f"20{year:02}-{year + 1:02}" for year in rng.integers(20, size=ROW_COUNT)],
            "stamp": stamps.strftime("%Y-%m-%d %H:%MZ"),
            "price": rng.lognormal(4, 2, ROW_COUNT).round(2).astype(str),
            "count": rng.integers(200, 9000, ROW_COUNT),
            "weight": [f"{value:.1f} kg" for value in rng.uniform(1, 90, ROW_COUNT)],
            "paid": rng.choice(["true", "false"], ROW_COUNT),
            "size": rng.choice(["small", "large", "1.5"], ROW_COUNT),
            "note": [" ".join(rng.choice(words, 3)) for _ in range(ROW_COUNT)],
        }
    )
    return frame, stamps.hour >= 12


@pytest.fixture(scope="module")
def model():
    return dmrun.Classifier("logistic").fit(*make_training_frame(np.random.default_rng(0)))


def make_batch(column_name, cells):
    first_cells = {name: column[0] for name, column in NEW_CELLS_BY_COLUMN.items()}
    return pd.DataFrame(first_cells | {column_name: list(cells)})


@pytest.mark.parametrize("column_name", NEW_CELLS_BY_COLUMN)
def test_prediction_in_accepted_batch_equals_prediction_alone(model, column_name):
    def predict_or_none(cells):
        try:
            return model.predict_proba(make_batch(column_name, cells))[:, 0].tolist()
        except InputError:
            return None

    cells = NEW_CELLS_BY_COLUMN[column_name]
    alone_by_cell = {cell: predict_or_none([cell]) for cell in cells}
    assert predict_or_none(cells[:2]) is not None
    rng = np.random.default_rng(0)
    for batch in [cells[:2], *(rng.choice(cells, rng.integers(2, 4)).tolist() for _ in range(10))]:
        for cell, probability in zip(batch, predict_or_none(batch) or ()):
            assert alone_by_cell[cell] == pytest.approx([probability], rel=1e-6), batch


@pytest.mark.parametrize(
    ("column_name", "cells"),
    [
        ("day", ["02/11/2020", "03/12/2020", "02/13/2020"]),
        ("iso", ["25/01/2020", "2020-03-04", "02/11/2020"]),
        ("price", ["1.250", "2.500", "3,5"]),
        ("price", ["900", "7.5", "3,5", "4,5"]),
        ("stamp", ["2020-03-04 05:00Z", "", "2020-03-04 05:00"]),
    ],
)
def test_contradiction_is_rejected_with_its_column_and_row(model, column_name, cells):
    with pytest.raises(InputError, match=f"column '{column_name}': .*row 3"):
        model.predict(make_batch(column_name, cells))


def test_timestamp_type_must_agree_with_training_on_time_zone():
    naive = pd.DataFrame({"at": pd.date_range("2020", periods=40, freq="7h")})
    zoned = naive.assign(at=naive["at"].dt.tz_localize("Asia/Tokyo"))
    for training_frame, new_frame in ((zoned, naive), (naive, zoned)):
        classifier = dmrun.Classifier("nb").fit(training_frame, np.arange(40) % 2)
        with pytest.raises(InputError, match=r"column 'at': row 1 .*time zone"):
            classifier.predict(new_frame)


def test_case_variant_replaces_column_only_if_unique():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["T", "t", "rh"])
    classifier = dmrun.Classifier("nb").fit(X, X["T"] > 0)
    renamed = X.rename(columns={"rh": "RH"}).iloc[:, ::-1]
    assert (classifier.predict_proba(renamed) == classifier.predict_proba(X)).all()
    with pytest.raises(InputError, match="'T'"):
        classifier.predict(X[["t", "rh"]])


def test_generated_names_in_another_order_are_rejected():
    X = np.random.default_rng(0).normal(size=(40, 3))
    classifier = dmrun.Classifier("nb").fit(X, X[:, 0] > 0)
    for names in (["x1", "x2", "x3"], ["c", "b", "a"]):
        assert (classifier.predict(pd.DataFrame(X, columns=names)) == classifier.predict(X)).all()
    with pytest.raises(InputError, match="'x3', 'x2'"):
        classifier.predict(pd.DataFrame(X, columns=["x3", "x2", "x1"]))
