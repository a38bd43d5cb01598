"""The hour, weekday and month are features if, and only if, the classes depend on them."""

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.datasets.data_warnings import find_target_leakage_features
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import evaluate_errors
from tests.support.reference_tables import get_notice_params

pytestmark = pytest.mark.filterwarnings("ignore::dmrun.DataWarning")

RULE_BY_CYCLE = {
    "hour": lambda times: (times.hour >= 18) | (times.hour < 6),
    "weekday": lambda times: times.day_of_week >= 4,
    "month": lambda times: times.month.isin([11, 12, 1, 2, 3]),
}


def make_frame(rule, seed=0, start="2019", day_count=1100, row_count=400):
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.integers(day_count * 86_400, size=row_count))
    times = pd.Timestamp(start) + pd.to_timedelta(seconds, "s")
    return pd.DataFrame({"when": times, "x": rng.normal(size=row_count), "label": rule(times)})


def get_calendar_names(frame, detect_leakage=False, **options):
    dataset = load_dataset(frame, "label", ColumnOptions(**options), detect_leakage=detect_leakage)
    notice_params = get_notice_params(dataset.notices, NoticeCode.CALENDAR_FEATURES)
    return [name for params in notice_params for name in params["feature_names"]]


@pytest.mark.parametrize("time", [None, "when"])
@pytest.mark.parametrize("cycle", RULE_BY_CYCLE)
def test_cycle_is_learned_with_or_without_date_as_feature(cycle, time):
    frame = make_frame(RULE_BY_CYCLE[cycle])
    assert get_calendar_names(frame, True, time=time) == [f"when ({cycle})"]
    assert evaluate_errors(frame, classifiers="logistic", time=time).logistic < 0.03


def test_saved_model_derives_features_from_date_that_drift_removed(cli, tmp_path):
    frame = make_frame(RULE_BY_CYCLE["hour"])
    frame["x"] = np.random.default_rng(0).normal(size=len(frame)).cumsum()
    frame["label"] |= frame.x > frame.x.quantile(0.8)
    frame.to_csv(tmp_path / "train.csv", index=False)
    dataset = load_dataset(frame, None, ColumnOptions(time="when"))
    assert [feature.name for feature in dataset.features] == ["when (hour)", "x"]

    cli("train", "train.csv", "--time", "when", "--classifier", "logistic", "--output", "m.dmrun")
    model = dmrun.load_model(tmp_path / "m.dmrun")
    later = make_frame(RULE_BY_CYCLE["hour"], 1, "2023").assign(x=frame.x.median())
    assert model.score(later[["x", "when"]], later.label) > 0.95
    later[["when", "x"]].to_csv(tmp_path / "new.csv", index=False, header=False)
    labels = cli("classify", "m.dmrun", "new.csv", "--format", "csv").frame().label
    assert (labels == later.label).mean() > 0.95


def test_leakage_warning_names_source_column():
    dataset = load_dataset(make_frame(RULE_BY_CYCLE["hour"]), detect_leakage=False)
    assert find_target_leakage_features(dataset) == ["when"]


def test_times_passed_as_array_are_not_required_in_new_rows():
    frame = make_frame(RULE_BY_CYCLE["hour"])
    model = dmrun.Classifier("nb").fit(frame[["x"]], frame.label, time=frame.when)
    assert len(model.predict(frame[["x"]])) == len(frame)


def test_test_rows_get_calendar_features_but_do_not_select_them():
    frame = make_frame(RULE_BY_CYCLE["weekday"])
    frame.insert(0, "part", np.where(frame.index % 4 == 0, "train", "test"))
    assert evaluate_errors(frame, classifiers="logistic", split="part").logistic < 0.03
    frame.loc[frame.part == "train", "label"] = frame.x > 0
    assert get_calendar_names(frame, split="part") == []


def test_cycle_is_selected_by_interaction_alone():
    frame = make_frame(RULE_BY_CYCLE["hour"])
    frame["label"] ^= frame.x > 0
    assert get_calendar_names(frame) == ["when (hour)"]


def test_cycles_use_training_time_zone():
    frame = make_frame(RULE_BY_CYCLE["weekday"])
    frame["when"] = frame.when.dt.tz_localize("Asia/Tokyo")
    X = frame.drop(columns="label")
    model = dmrun.Classifier("logistic").fit(X.astype({"when": str}), frame.label)
    assert model.score(X.assign(when=X.when.dt.tz_convert("UTC")), frame.label) == 1


def test_epoch_times_without_date_name_get_calendar_features():
    frame = make_frame(RULE_BY_CYCLE["hour"])
    X = pd.DataFrame({"v": frame.when.astype("datetime64[s]").astype(int), "x": frame.x})
    assert dmrun.Classifier("logistic").fit(X, frame.label).score(X, frame.label) == 1
    selector = dmrun.FeatureSelector(1).fit(X, frame.label)
    assert selector.order_ == [0]
    assert "v (hour)=03:00" in selector.get_feature_names_out(["v", "x"])


@pytest.mark.parametrize("day_count", [300, 700, 1500])
def test_noise_and_drift_add_no_calendar_feature(day_count):
    rng = np.random.default_rng(day_count)
    positions = np.linspace(0, 1, 400)
    label_columns = [
        rng.random(400) < 0.5,
        rng.random(400) < positions,
        positions > 0.6,
        np.sin(5 * positions) > rng.normal(size=400) / 3,
        rng.random(20).repeat(20) < 0.5,
    ]
    for labels in label_columns:
        frame = make_frame(RULE_BY_CYCLE["hour"], day_count=day_count).assign(label=labels)
        assert get_calendar_names(frame) == []
