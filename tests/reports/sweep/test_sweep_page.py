import re
import shutil
from html import unescape

import pytest
from scipy import stats

import dmrun
from dmrun.reports.charts.palette import Palette
from dmrun.reports.statistics.hypotheses import evaluate_hypotheses
from dmrun.reports.sweep.figures import build_figure_block
from dmrun.reports.sweep.store_report import build_store_report
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.store.writer import open_store_writer
from dmrun.runner.sweep.tables.analysis import FigureSpec, HypothesisSpec
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector, Progress
from tests.support.report_pages import (
    SPECIAL_CHARACTER_NAME,
    VIEWPORT_WIDTHS,
    assert_report_renders,
    extract_chart_texts,
    open_report,
)
from tests.support.shared_ray import run_shared_sweep

pytestmark = pytest.mark.slow

# Text that the first paragraph of each store's report must contain.
EXPECTED_SUMMARIES = {
    "complete": "Of the 3 hypotheses, 1 holds, 1 fails and 1 is inconclusive.",
    "incomplete": "pending and 0 failed.",
    "failed": " 0 pending and 10 failed.",
}
FIGURE_ERROR_PREFIX = "Not drawn"
HYPOTHESIS_ERROR_PREFIX = "Not computed"
SWEEP_TEXT = f"""
repeats = 4
classifiers = ["nb", "knn", "_<i>$custom"]
measures = ["output_noise", "correlation", "fisher_ratio"]
classifier."_<i>$custom".import = "sklearn.dummy:DummyClassifier"

[experiment."{SPECIAL_CHARACTER_NAME.replace('"', "")}"]
generator = "gaussian"
grid.sd = [0.1, 1, 5]

[experiment.confounded]
generator = "gaussian"
repeats = 2
metric = "auc"
cases = [{{ samples_per_class = 20, sd = 0.2 }}, {{ samples_per_class = 60, sd = 3 }}]
grid.correlated = [false, true]

[figure.custom]
title = "Custom figure"
sql = "SELECT sd, experiment AS panel, classifier, error FROM errors NATURAL JOIN datasets;"
[figure.invalid]
title = "Invalid figure"
sql = "SELECT unknown_column FROM errors"

[finding.positive_slope]
claim = "Overlap increases error"
figure = "custom"
sql = "SELECT regr_slope(nb, sd) AS effect FROM wide WHERE experiment LIKE '<%' GROUP BY repeat"
[finding.negative_slope]
claim = "Overlap decreases error"
sql = "SELECT -regr_slope(nb, sd) AS effect FROM wide WHERE experiment LIKE '<%' GROUP BY repeat"
[finding.constant_effects]
claim = "The mean is positive"
sql = "SELECT unnest([1, 2, -1, 4]) AS effect"
"""
FAILING_EXPERIMENT_TEXT = """
[experiment.failing]
generator = "gaussian"
repeats = 10
classifiers = ["nb", "invalid_knn"]
[classifier.invalid_knn]
import = "sklearn.neighbors:KNeighborsClassifier"
settings.n_neighbors = 5000
"""


@pytest.fixture(scope="module")
def store_root(tmp_path_factory):
    """A directory with a store for each key of `EXPECTED_SUMMARIES`."""
    directory = tmp_path_factory.mktemp("sweep_reports")
    sweep_path = directory / "s.toml"
    sweep_path.write_text(SWEEP_TEXT)
    run_shared_sweep("s.toml", "--store", "complete", cwd=directory)
    run_shared_sweep("s.toml", "--shard", "1/2", "--store", "incomplete", cwd=directory)
    shutil.copytree(directory / "complete", directory / "failed")
    sweep_path.write_text(SWEEP_TEXT + FAILING_EXPERIMENT_TEXT)
    run_shared_sweep("s.toml", "--store", "failed", cwd=directory, expected_returncode=1)
    return directory


@pytest.fixture(scope="module")
def complete_store(store_root):
    return store_root / "complete"


@pytest.fixture(scope="module")
def report_html(complete_store):
    return (complete_store / "report.html").read_text()


@pytest.mark.parametrize("store_name", EXPECTED_SUMMARIES)
@pytest.mark.parametrize("width", VIEWPORT_WIDTHS)
def test_sweep_report_renders_in_browser(store_name, width, store_root, browser):
    assert_report_renders(browser, store_root / store_name / "report.html", width)


@pytest.mark.parametrize("store_name", EXPECTED_SUMMARIES)
@pytest.mark.parametrize("width", VIEWPORT_WIDTHS)
def test_report_shows_summary_and_hypothesis_details(store_name, width, store_root, browser):
    page = open_report(browser, store_root / store_name / "report.html", width)
    assert EXPECTED_SUMMARIES[store_name] in page.locator(".summary p").first.inner_text()
    hypothesis = page.locator(".hypothesis", has_text="Overlap increases error")
    assert re.match("(holds|inconclusive) Overlap increases error", hypothesis.inner_text())
    assert hypothesis.evaluate("element => element.scrollWidth") <= width
    hypothesis.get_by_text("Query").click()
    assert "regr_slope(nb, sd)" in hypothesis.inner_text()
    hypothesis.get_by_text("Figure").click()
    assert page.locator(":target h3").inner_text() == "Custom figure"


@pytest.mark.parametrize("width", VIEWPORT_WIDTHS)
def test_chart_controls_highlight_series_and_enlarge_image(width, complete_store, browser):
    page = open_report(browser, complete_store / "report.html", width)
    figure = page.locator("figure").first
    image = figure.locator("img")
    original_screenshot = image.screenshot()
    original_width = image.bounding_box()["width"]

    figure.locator("select").select_option(label="knn")
    assert image.screenshot() != original_screenshot
    figure.locator("select").select_option(label="All series")
    assert image.screenshot() == original_screenshot

    figure.get_by_text("Enlarge").click()
    assert image.bounding_box()["width"] > 1.8 * original_width
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_downloadable_charts_have_titles_and_unique_file_names(report_html):
    file_names = re.findall(r'download="([^"]+)"', report_html)
    assert len(set(file_names)) == len(file_names) > 3
    assert "Custom figure" in extract_chart_texts(report_html)


def test_confounded_parameters_share_one_axis(report_html):
    chart_texts = set(extract_chart_texts(report_html))
    assert {"samples_per_class, sd", "20, 0.2"} <= chart_texts
    assert chart_texts & {"samples_per_class", "correlated"} == {"correlated"}


def test_rank_table_uses_experiment_metric(report_html):
    assert "mean AUC" in report_html


def test_charts_show_classifier_names_literally(report_html):
    assert "_<i>$custom" in extract_chart_texts(report_html)


def test_report_includes_declared_figures_and_friedman_test(report_html):
    assert "Custom figure" in report_html
    assert report_html.count(FIGURE_ERROR_PREFIX) == 1
    assert "Friedman" in report_html


def test_hypothesis_verdicts_follow_t_interval(complete_store):
    findings = dmrun.open_store(complete_store).sql("FROM findings").set_index("finding")
    assert list(findings.verdict) == ["holds", "fails", "inconclusive"]
    expected_interval = stats.ttest_1samp([1, 2, -1, 4], 0).confidence_interval()
    interval = findings.loc["constant_effects", ["low", "high"]]
    assert list(interval) == pytest.approx(list(expected_interval))


def test_report_warns_about_invalid_figure(cli, complete_store):
    collector = NoticeCollector()
    build_store_report(complete_store, collector)
    [notice] = collector.notices
    assert notice.code is NoticeCode.FIGURE_FAILED
    assert notice.params["title"] == "Invalid figure"
    assert "'Invalid figure'" in cli("report", "--store", complete_store, "-o", "copy.html").err


@pytest.mark.extended
def test_report_saves_every_figure_as_svg_and_pdf(cli, complete_store, tmp_path):
    cli("report", "--store", complete_store, "-o", "copy.html", "--figures", "figures")
    pdf_paths = list((tmp_path / "figures").glob("*.pdf"))
    svg_paths = list((tmp_path / "figures").glob("*.svg"))
    assert len(pdf_paths) == len(svg_paths) > 3
    assert all(path.read_bytes().startswith(b"%PDF") for path in pdf_paths)


def test_figure_maps_extra_column_to_panels(complete_store):
    sql = (
        "SELECT repeat AS run, sd, classifier, error FROM errors NATURAL JOIN datasets "
        "WHERE experiment != 'confounded'"
    )
    with StoreSnapshot(complete_store) as snapshot:
        block = build_figure_block(snapshot, FigureSpec(title="", sql=sql), Palette())
    assert [chart.name for chart in block.charts] == ["sd 0.1", "sd 1.0", "sd 5.0"]


def test_summary_compares_thesis_meta_learner_with_baseline(quick_store):
    scores = dmrun.open_store(quick_store).sql("FROM meta_scores WHERE split = 'held_out'")
    correlations = scores.set_index("method").pearson
    thesis_value, baseline_value = correlations[["thesis", "mean_profile"]]
    text = " ".join(unescape((quick_store / "report.html").read_text()).split())
    comparison = "outperforms" if thesis_value > baseline_value else "underperforms"
    assert f"thesis's meta-learner {comparison} the baseline" in text
    assert f"is {thesis_value:.2f}, against {baseline_value:.2f} for the baseline" in text


def test_report_on_empty_store_states_that_it_has_no_sweep(cli, tmp_path):
    with open_store_writer(tmp_path / "results", Progress()):
        pass
    cli("report")
    assert "contains no sweep" in (tmp_path / "results/report.html").read_text()


@pytest.mark.extended
def test_partial_thesis_sweep_has_pending_results_and_valid_queries(tmp_path, report_html):
    run_shared_sweep(
        "thesis", "--repeats", 1, "--only", "classification_3,measures_*", cwd=tmp_path
    )
    store = tmp_path / "results"
    thesis_html = (store / "report.html").read_text()
    assert "classification_1 has 696 pending results" in thesis_html
    assert "No results yet" in thesis_html
    assert FIGURE_ERROR_PREFIX not in thesis_html
    assert FIGURE_ERROR_PREFIX in report_html

    findings = dmrun.open_store(store).sql("FROM findings").set_index("finding")
    assert len(findings) >= 20
    incomplete_finding = findings.loc["gauss_small", ["verdict", "n", "n_unfinished"]]
    assert list(incomplete_finding) == ["inconclusive", 0, 24]
    assert not findings.effect_of.str.contains(HYPOTHESIS_ERROR_PREFIX).any()

    hypotheses = {"invalid": HypothesisSpec(claim="", sql="SELECT unknown_column")}
    with StoreSnapshot(store) as snapshot:
        [invalid_record] = evaluate_hypotheses(snapshot, "thesis", hypotheses, Progress())
    assert HYPOTHESIS_ERROR_PREFIX in invalid_record["effect_of"]
