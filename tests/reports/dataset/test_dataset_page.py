import re
from html import unescape

import numpy as np
import pandas as pd
import pytest

from dmrun.commands.report import compute_dataset_report_data
from dmrun.datasets.dataset import Dataset
from dmrun.diagnostics.models.surrogate import SurrogateBlend
from dmrun.learning.model_selection.trials import TrialHistory
from dmrun.learning.options import EvaluationOptions
from dmrun.reports.dataset.dataset_page import build_dataset_page
from dmrun.utils.progress import Progress
from tests.support.helpers import compute_measure_values, make_blobs, run_dmrun
from tests.support.report_pages import (
    SPECIAL_CHARACTER_NAME,
    VIEWPORT_WIDTHS,
    assert_report_renders,
    extract_chart_texts,
    open_report,
)

pytestmark = pytest.mark.extended

# A word that the second paragraph of each report must contain.
MAIN_CAUSE_KEYWORDS = {
    "blobs-report.html": "linear",
    "wide-report.html": "uninformative",
    "multiclass-report.html": "skew",
}


def make_blobs_frame():
    X, y = make_blobs()
    labels = np.array([SPECIAL_CHARACTER_NAME, "_b", "$c$"])[y]
    return pd.DataFrame(X, columns=[SPECIAL_CHARACTER_NAME, "b", "c", "d"]).assign(label=labels)


def make_wide_frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 600))).add_prefix("gene ")
    frame = frame.rename(columns={"gene 0": SPECIAL_CHARACTER_NAME})
    is_ill = frame[SPECIAL_CHARACTER_NAME] + frame["gene 1"] + rng.normal(0, 0.4, 100) > 0
    return frame.assign(label=np.where(is_ill, "ill", "well"))


def make_multiclass_frame():
    """Return skewed features whose names are also column names in the report's tables."""
    X, y = make_blobs(500, 4, 25, class_separation=4)
    column_names = [SPECIAL_CHARACTER_NAME, "row", "verdict", "percentile"]
    labels = [f"a rather long name of class {label}" for label in y]
    return pd.DataFrame(np.exp(X / 2), columns=column_names).assign(label=labels)


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    """A directory with three datasets and their reports."""
    directory = tmp_path_factory.mktemp("dataset_reports")
    frames = {
        "blobs.csv": make_blobs_frame(),
        "wide.csv": make_wide_frame(),
        "multiclass.csv": make_multiclass_frame(),
    }
    for file_name, frame in frames.items():
        frame.to_csv(directory / file_name, index=False)
        run_dmrun("report", file_name, cwd=directory)
    return directory


@pytest.mark.parametrize("file_name", MAIN_CAUSE_KEYWORDS)
@pytest.mark.parametrize("width", VIEWPORT_WIDTHS)
def test_dataset_report_renders_in_browser(file_name, width, report_directory, browser):
    assert_report_renders(browser, report_directory / file_name, width)


@pytest.mark.parametrize("file_name", MAIN_CAUSE_KEYWORDS)
@pytest.mark.parametrize(("width", "height"), [(1280, 720), (390, 664)])
def test_recommendation_and_main_cause_fit_in_viewport(
    file_name, width, height, report_directory, browser
):
    page = open_report(browser, report_directory / file_name, width, height)
    recommendation, main_cause = page.locator(".summary p").all()[:2]
    expected_pattern = r"Use the blend, a weighted ensemble .* error on new data is [\d.]+%"
    assert re.match(expected_pattern, recommendation.inner_text())
    assert MAIN_CAUSE_KEYWORDS[file_name] in main_cause.inner_text()
    bounding_box = main_cause.bounding_box()
    assert bounding_box["y"] + bounding_box["height"] <= height
    assert page.locator("h2").all_inner_texts()[:5] == [
        "Classifiers",
        "Feature importance",
        "Learning curve",
        "Misclassifications",
        "Possible label errors",
    ]
    assert "Gaussian mixture, diagonal" in page.inner_text("body")


def test_label_error_table_shows_source_row_values(report_directory):
    html = (report_directory / "wide-report.html").read_text()
    section_html = html.partition("Possible label errors</h2>")[2]
    column_names = re.findall(r"<th[^>]*>(.*?)</th>", section_html)
    cells = re.findall(r"<td[^>]*>(.*?)</td>", section_html)
    row_number, label, predicted_label, _, feature_value = cells[:5]

    source_row = pd.read_csv(report_directory / "wide.csv").iloc[int(row_number) - 1]
    assert label == source_row.label
    assert predicted_label != label
    assert float(feature_value) == pytest.approx(source_row[unescape(column_names[4])], rel=1e-5)


def test_charts_show_class_names_literally(report_directory):
    chart_texts = extract_chart_texts((report_directory / "blobs-report.html").read_text())
    assert {"_b", "$c$"} <= set(chart_texts)


def test_report_data_uses_options_and_rendering_trains_no_model(monkeypatch):
    called_types = []

    def record_calls(owner_type, method_name):
        original_method = getattr(owner_type, method_name)

        def call_and_record(*args, **kwargs):
            called_types.append(owner_type)
            return original_method(*args, **kwargs)

        monkeypatch.setattr(owner_type, method_name, call_and_record)

    # Every hyperparameter search creates a TrialHistory.
    record_calls(TrialHistory, "__init__")
    record_calls(SurrogateBlend, "train_model")
    X, y = make_blobs()
    X[:, 0] *= 100
    options = EvaluationOptions(scale="none", seed=5, folds=3)
    report_data = compute_dataset_report_data(Dataset.from_arrays("a", X, y), options, Progress())
    assert set(called_types) == {TrialHistory, SurrogateBlend}

    called_types.clear()
    assert "Partial dependence" in build_dataset_page(report_data).render_html()
    assert called_types == []

    values = {record["measure"]: record["value"] for record in report_data.measure_records}
    expected = compute_measure_values(X, y, scale="none", seed=5).dropna().to_dict()
    assert {name: values[name] for name in expected} == expected
    assert report_data.property_measure_values["loo_1nn_error"] == expected["loo_1nn_error"]
