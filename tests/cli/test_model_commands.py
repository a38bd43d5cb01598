import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector

ROW_COUNT = 90
PLANS = np.resize(["Basic", "Pro", "Team"], ROW_COUNT)
TRAINING_FRAME = pd.DataFrame(
    {
        "Customer ID": [f"C{number}" for number in range(ROW_COUNT)],
        "plan": PLANS,
        "spend": np.random.default_rng(0).uniform(10, 20, ROW_COUNT),
        "left": np.where(PLANS == "Pro", "yes", "no"),
    }
)
NEW_FRAME = TRAINING_FRAME[:6].drop(columns="left")
EXPECTED_LABELS = list(TRAINING_FRAME.left[:6])


@pytest.fixture
def run_classify(cli):
    """Return a function that classifies a frame with a tree trained on `TRAINING_FRAME`."""
    TRAINING_FRAME.to_csv("train.csv", index=False)

    def run_command(frame, *options, file_name="new.csv", status=0):
        write_frame = frame.to_excel if file_name.endswith(".xlsx") else frame.to_csv
        write_frame(file_name, index=False)
        default_options = ("--classifier", "tree", "--format", "csv")
        return cli("classify", "train.csv", file_name, *default_options, *options, status=status)

    return run_command


@pytest.fixture
def notices_by_code(monkeypatch):
    """The first notice with each code that the commands in a test report."""
    notices = {}

    def record_notice(collector, notice):
        notices.setdefault(notice.code, notice)

    monkeypatch.setattr(NoticeCollector, "report_notice", record_notice)
    return notices


@pytest.mark.parametrize("file_name", ["new.csv", "new.xlsx"])
def test_classify_preserves_empty_rows_and_identifiers(file_name, run_classify):
    frame_with_empty_rows = NEW_FRAME.reindex([0, -1, 1, 2, -2, -3, 3])
    output = run_classify(frame_with_empty_rows, file_name=file_name).frame().fillna("")
    assert list(output.row) == [1, 2, 3, 4, 5, 6, 7]
    assert list(output["Customer ID"]) == ["C0", "", "C1", "C2", "", "", "C3"]
    assert list(output.label) == ["no", "", "yes", "no", "", "", "no"]


def test_classify_reads_single_row_workbook(run_classify):
    assert list(run_classify(NEW_FRAME[1:2], file_name="new.xlsx").frame().label) == ["yes"]


def test_classify_output_file_appends_predictions_to_input(run_classify):
    run_classify(NEW_FRAME, "--output", "out.csv")
    output = pd.read_csv("out.csv")
    pd.testing.assert_frame_equal(output[NEW_FRAME.columns], NEW_FRAME)
    assert list(output["predicted left"]) == EXPECTED_LABELS


def test_classify_rejects_input_file_as_output(run_classify):
    result = run_classify(NEW_FRAME, "--output", "new.csv", status=2)
    assert "error: new.csv" in result.err
    assert "overwritten" in result.err
    pd.testing.assert_frame_equal(pd.read_csv("new.csv"), NEW_FRAME)


@pytest.mark.parametrize(
    ("spelling", "is_unseen"),
    [("PRO", False), ("pro.", False), ("\uff30\uff52\uff4f", False), ("Zzz", True)],
)
def test_classify_normalizes_category_spelling(spelling, is_unseen, run_classify):
    result = run_classify(NEW_FRAME.replace("Pro", spelling))
    has_input_notice = "new:" in result.err
    assert has_input_notice == is_unseen
    if not is_unseen:
        assert list(result.frame().label) == EXPECTED_LABELS


def test_classify_warns_on_out_of_distribution_rows(run_classify, notices_by_code):
    run_classify(NEW_FRAME.replace("Team", "Zzz").assign(spend=NEW_FRAME.spend * 1000))
    category_message = notices_by_code[NoticeCode.UNSEEN_CATEGORIES].message
    assert "2 rows" in category_message
    assert "'plan'" in category_message
    range_message = notices_by_code[NoticeCode.VALUES_OUT_OF_RANGE].message
    assert "6 rows" in range_message
    assert "'spend'" in range_message


def test_classify_rejects_missing_feature_column(run_classify):
    result = run_classify(NEW_FRAME.drop(columns="spend"), status=2)
    assert "column 'spend'" in result.err.splitlines()[-1]


def test_classify_rejects_serial_numbers_in_date_column(run_classify):
    dates = pd.date_range("2021-01-01", periods=ROW_COUNT)
    training_frame = TRAINING_FRAME.assign(joined=dates).rename(columns={"left": "class"})
    training_frame.to_csv("train.csv", index=False)
    assert list(run_classify(NEW_FRAME.assign(joined=dates[:6])).frame().label) == EXPECTED_LABELS
    assert list(run_classify(NEW_FRAME.assign(joined=None)).frame().label) == EXPECTED_LABELS
    error_line = run_classify(NEW_FRAME.assign(joined=44444), status=2).err.splitlines()[-1]
    assert "column 'joined'" in error_line
    assert "row 1 contains '44444'" in error_line


def test_classify_skips_units_row_of_dashes(run_classify):
    units_row = pd.DataFrame([["", "", "-"]], columns=NEW_FRAME.columns)
    assert list(run_classify(pd.concat([units_row, NEW_FRAME])).frame().label) == EXPECTED_LABELS


def test_classify_adds_probability_columns(run_classify):
    output = run_classify(NEW_FRAME, "--probabilities", "--output", "out.csv").frame()
    assert list(output) == ["row", "Customer ID", "label", "p_no", "p_yes"]
    assert list(output.p_no + output.p_yes) == pytest.approx([1] * 6)
    assert list(output.p_yes > 0.9) == [label == "yes" for label in EXPECTED_LABELS]
    assert list(pd.read_csv("out.csv").p_yes) == list(output.p_yes)


def write_imbalanced_noise(path):
    feature = np.random.default_rng(0).normal(size=500)
    pd.DataFrame({"x": feature, "label": np.arange(500) < 30}).to_csv(path, index=False)


def test_classify_warns_on_constant_predictions(cli, notices_by_code):
    write_imbalanced_noise("a.csv")
    result = cli("classify", "a.csv", "a.csv", "--classifier", "logistic")
    assert notices_by_code[NoticeCode.CONSTANT_PREDICTIONS].params == {"label": "False"}
    assert notices_by_code[NoticeCode.NEW_ROWS_SCORED].params["baseline"] == pytest.approx(0.06)
    assert "0.060" in result.err
    assert "--probabilities" in result.err


def test_classify_reports_selected_metric(cli, notices_by_code):
    write_imbalanced_noise("a.csv")
    cli("classify", "a.csv", "a.csv", "--classifier", "nb", "--metric", "balanced")
    message = notices_by_code[NoticeCode.MODEL_PERFORMANCE].message
    assert "balanced error by cross-validation is 0." in message


@pytest.mark.slow
def test_classify_defaults_to_blend_and_reports_score_of_evaluate(cli, notices_by_code):
    X = np.random.default_rng(0).normal(size=(100, 5))
    pd.DataFrame(X).add_prefix("f").assign(y=np.arange(100) % 2).to_csv("a.csv", index=False)
    scores = dmrun.evaluate("a.csv")
    # On noise, the correction for selection bias raises the error of the best classifier.
    assert scores.attrs["best"][0]["error"] > scores.error[0] + 0.01
    blend_scores = scores.set_index("classifier").loc["blend"]
    cli("classify", "a.csv", "a.csv")
    message = notices_by_code[NoticeCode.MODEL_PERFORMANCE].message
    assert "a blend of " in message
    assert f"is {blend_scores.error:.3f} (" in message
    assert f"{blend_scores.low:.3f} to {blend_scores.high:.3f}" in message


def test_classify_recovers_labels_of_generated_dataset(cli):
    cli("generate", "gaussian", "sd=0.05", "n_classes=4", "correlated=True", "-o", "all.parquet")
    frame = pd.read_parquet("all.parquet")
    frame[:300].to_csv("train.csv", index=False)
    frame[300:][["x2", "x1"]].to_csv("new.csv", index=False)
    result = cli("classify", "train.csv", "new.csv", "--classifier", "gauss", "--format", "csv")
    assert list(result.frame().label) == list(frame["class"][300:])
