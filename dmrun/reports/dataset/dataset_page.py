"""The report on one dataset: the recommended model, the reasons, and the evidence."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from dmrun.datasets.dataset import Dataset
from dmrun.diagnostics.text.summary import format_summary
from dmrun.learning.preprocessing.feature_table import Feature
from dmrun.reports.charts.chart import build_chart
from dmrun.reports.charts.palette import Palette
from dmrun.reports.charts.series_plots import draw_scatter
from dmrun.reports.dataset.explanation_blocks import (
    build_feature_importance_blocks,
    build_label_issues_block,
    build_property_tests_block,
)
from dmrun.reports.dataset.performance_blocks import (
    build_classifiers_block,
    build_confusion_block,
    build_learning_curve_block,
)
from dmrun.reports.dataset.report_data import DatasetReportData
from dmrun.reports.page import ReportBlock, ReportPage, ReportSection
from dmrun.runner.meta.atlas.tables import load_original_datasets
from dmrun.runner.meta.novelty import compute_percentile_rank
from dmrun.utils.errors import format_count
from dmrun.utils.notices import Notice


def build_dataset_page(report_data: DatasetReportData) -> ReportPage:
    """Build the page that presents `report_data`."""
    dataset = report_data.dataset
    diagnosis = report_data.diagnosis
    inspection = report_data.inspection
    blocks_by_title = {
        "Classifiers": [build_classifiers_block(diagnosis, report_data.classifier_results)],
        "Feature importance": build_feature_importance_blocks(diagnosis, inspection),
        "Learning curve": [build_learning_curve_block(diagnosis, inspection)],
        "Misclassifications": [
            build_confusion_block(inspection),
            _build_projection_block(report_data.projections),
        ],
        "Possible label errors": [build_label_issues_block(dataset, diagnosis, inspection)],
        "Property tests": [
            build_property_tests_block(diagnosis, report_data.property_measure_values)
        ],
        "Input data": _build_input_blocks(dataset),
        "Complexity measures": [_build_measures_block(report_data)],
    }
    return ReportPage(
        title=f"Dataset report: {dataset.name}",
        sections=[ReportSection(title, blocks) for title, blocks in blocks_by_title.items()],
        summary=format_summary(diagnosis),
        warnings=_format_notices(report_data.warnings),
    )


def _format_notices(notices: Iterable[Notice]) -> list[str]:
    """Return the message of each of `notices`, capitalized and with a full stop."""
    return [f"{message[0].upper()}{message[1:]}." for message in map(str, notices)]


def _format_feature_type(feature: Feature) -> str:
    return (
        f"category ({len(feature.levels)} levels)" if feature.kind == "category" else feature.kind
    )


def _build_input_blocks(dataset: Dataset) -> list[ReportBlock]:
    row_count, feature_count, class_count = dataset.shape.values()
    shape_text = (
        f"{format_count(row_count, 'row')}, {format_count(feature_count, 'feature')} and "
        f"{format_count(class_count, 'class')}."
    )
    class_table = pd.DataFrame({"class": dataset.class_names, "rows": np.bincount(dataset.labels)})
    feature_table = pd.DataFrame(
        {
            "feature": [feature.name for feature in dataset.features],
            "type": [_format_feature_type(feature) for feature in dataset.features],
            "missing values": np.isnan(dataset.values).sum(axis=0),
        }
    )
    return [
        ReportBlock(paragraphs=[shape_text, *_format_notices(dataset.notices)], table=class_table),
        ReportBlock(title="Features", table=feature_table),
    ]


def _build_projection_block(projections: dict[str, pd.DataFrame]) -> ReportBlock:
    charts = [
        build_chart(
            partial(draw_scatter, points=points, palette=Palette()),
            title=title,
            x_label="component 1",
            y_label="component 2",
            height_inches=3.2,
        )
        for title, points in projections.items()
    ]
    caption = (
        "Each point is a row, and each component is a linear combination of the features. The "
        "discriminants are fitted to the labels, so with many features they overstate the "
        "separation of the classes."
    )
    return ReportBlock(title="Two-dimensional projections", paragraphs=[caption], charts=charts)


def _build_measures_block(report_data: DatasetReportData) -> ReportBlock:
    reference_values = load_original_datasets().measures

    def compute_percentile(measure_name: str, value: float) -> float:
        if measure_name not in reference_values or pd.isna(value):
            return np.nan
        return round(100 * compute_percentile_rank(reference_values[measure_name], value))

    column_names = ["measure", "description", "value", "note"]
    table = pd.DataFrame(report_data.measure_records, columns=column_names)
    percentiles = list(map(compute_percentile, table.measure, table.value))
    table.insert(column_names.index("note"), "percentile", percentiles)
    paragraphs = [f"Percentiles are relative to {len(reference_values)} public datasets."]
    if len(report_data.dataset.labels) > report_data.measured_row_count:
        paragraphs.append(
            f"The measures were computed on a sample of {report_data.measured_row_count:,} rows, "
            "the same row limit as for those datasets."
        )
    return ReportBlock(paragraphs=paragraphs, table=table.dropna(axis=1, how="all"))
