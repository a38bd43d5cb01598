"""Report blocks on the causes of performance: features, label errors and property tests."""

from functools import partial

import numpy as np
import pandas as pd

from dmrun.datasets.dataset import Dataset
from dmrun.diagnostics import PROPERTIES
from dmrun.diagnostics.diagnosis import Diagnosis
from dmrun.diagnostics.model_inspection import ModelInspection
from dmrun.diagnostics.statistics.partial_dependence import PartialDependence
from dmrun.diagnostics.text.formatting import (
    format_boolean,
    format_interval,
    format_measure_value,
    format_percentage,
    format_probability,
    format_score,
    format_truncated_list,
)
from dmrun.diagnostics.text.property_sentences import format_property_result
from dmrun.learning.preprocessing.feature_table import Feature
from dmrun.measures import MEASURES
from dmrun.reports.charts.chart import Chart, build_chart
from dmrun.reports.charts.labels import format_label
from dmrun.reports.charts.palette import Palette
from dmrun.reports.charts.series_plots import draw_probability_lines
from dmrun.reports.page import ReportBlock

MAX_PARTIAL_DEPENDENCE_CLASS_COUNT = 5
MAX_LABEL_ISSUE_FEATURE_COUNT = 6


def build_feature_importance_blocks(
    diagnosis: Diagnosis, inspection: ModelInspection
) -> list[ReportBlock]:
    """Build the permutation importance table and partial dependence charts of `inspection`."""
    groups = inspection.important_groups
    if not groups:
        return [ReportBlock(paragraphs=[format_property_result(diagnosis, "useful_columns")])]

    features = diagnosis.features
    total_increase = sum(group.brier_increase for group in groups)
    table = pd.DataFrame(
        {
            "feature": format_truncated_list(features[i].name for i in group.feature_indices),
            "importance": format_percentage(group.brier_increase / total_increase),
        }
        for group in groups
    )
    importance_caption = (
        "Permutation importance is the increase in the Brier score when a feature is shuffled, as "
        "a percentage of the total. Highly correlated features are shuffled and listed together."
    )
    charts = [
        _build_partial_dependence_chart(dependence, features, inspection)
        for dependence in inspection.partial_dependences
    ]
    dependence_caption = (
        "Each chart shows the mean predicted probability when a feature is set to the same value "
        "in every row; highly correlated features change with it. This describes the model, not a "
        "causal effect."
    )
    return [
        ReportBlock(paragraphs=[importance_caption], table=table),
        ReportBlock(title="Partial dependence", paragraphs=[dependence_caption], charts=charts),
    ]


def _build_partial_dependence_chart(
    dependence: PartialDependence, features: tuple[Feature, ...], inspection: ModelInspection
) -> Chart:
    """Draw a line for each selected class, or for each value of the second feature."""
    feature = features[dependence.feature_index]
    probabilities = dependence.probabilities
    class_names = inspection.class_names
    if inspection.positive_class_index is not None:
        labels = [inspection.positive_class_index]
    else:
        probability_ranges = np.ptp(probabilities, axis=1).max(axis=0)
        sorted_labels = np.argsort(-probability_ranges, kind="stable")
        labels = sorted_labels[:MAX_PARTIAL_DEPENDENCE_CLASS_COUNT].tolist()

    if dependence.second_feature_index is None:
        title = feature.name
        curves = {class_names[label]: probabilities[0, :, label] for label in labels}
    else:
        second_feature = features[dependence.second_feature_index]
        title = f"{format_label(feature.name)}, by value of {format_label(second_feature.name)}"
        labels = labels[:1]
        series_names = map(format_label, dependence.second_feature_values)
        curves = dict(zip(series_names, probabilities[:, :, labels[0]]))

    points = pd.concat(
        pd.DataFrame({"series": name, "x": dependence.grid_values, "y": curve, "half_width": 0.0})
        for name, curve in curves.items()
    )
    return build_chart(
        partial(draw_probability_lines, points=points, palette=Palette()),
        title=title,
        x_label=feature.name if feature.kind == "number" else "",
        y_label=f"probability of {class_names[labels[0]]}" if len(labels) == 1 else "probability",
        height_inches=2.4,
    )


def build_label_issues_block(
    dataset: Dataset, diagnosis: Diagnosis, inspection: ModelInspection
) -> ReportBlock:
    """Build the table of the rows of `dataset` that are most likely to be mislabelled."""
    row_indices = inspection.suspect_row_indices
    if not len(row_indices):
        return ReportBlock(paragraphs=["The blend gives no evidence that any row is mislabelled."])

    class_names = np.array(dataset.class_names, object)
    labels = dataset.labels[row_indices]
    probabilities = inspection.suspect_row_probabilities
    label_probabilities = probabilities[np.arange(len(labels)), labels]
    label_table = pd.DataFrame(
        {
            "row": dataset.source_row_numbers[row_indices],
            "label": class_names[labels],
            "predicted label": class_names[probabilities.argmax(axis=1)],
            "label probability": list(map(format_probability, label_probabilities)),
        }
    )
    feature_indices = inspection.informative_feature_indices[:MAX_LABEL_ISSUE_FEATURE_COUNT]
    features = [dataset.features[index] for index in feature_indices]
    formatted_rows = [
        [feature.format_value(value) for feature, value in zip(features, row)]
        for row in dataset.values[row_indices][:, feature_indices]
    ]
    feature_table = pd.DataFrame(formatted_rows, columns=[feature.name for feature in features])

    conclusion = format_property_result(diagnosis, "label_noise")
    if not diagnosis.property_results["label_noise"].found:
        conclusion += " These rows may therefore be hard to classify but correctly labelled."
    caption = (
        "The table lists the rows whose labels have the lowest out-of-fold probability, with their "
        "most informative features. Data rows are numbered from 1. `dmrun hardness` scores every "
        "row."
    )
    table = pd.concat([label_table, feature_table], axis=1)
    return ReportBlock(paragraphs=[conclusion, caption], table=table)


def build_property_tests_block(
    diagnosis: Diagnosis, measure_values: dict[str, float | None]
) -> ReportBlock:
    """Build the table of the tests in `diagnosis`, each with its related `measure_values`."""

    def format_related_measures(property_name: str) -> str:
        texts = []
        for measure_name in PROPERTIES[property_name].measure_names:
            value = measure_values[measure_name]
            if value is not None:
                texts.append(f"{MEASURES[measure_name].description}: {format_measure_value(value)}")
        return "; ".join(texts)

    table = pd.DataFrame(
        {
            "property": name.replace("_", " "),
            "found": format_boolean(result.found),
            "value": result.value,
            "95% CI": format_interval(result.low, result.high, format_score),
            "definition of value": PROPERTIES[name].description,
            "related measures": format_related_measures(name),
        }
        for name, result in diagnosis.property_results.items()
    )
    paragraphs = [
        f"Each test compares the {diagnosis.metric.title} of two models that differ in one "
        "respect. A property is found only if the Brier score of the out-of-fold probabilities "
        "improves significantly.",
        "An additive model sums one function of each feature, so it has no interactions. A "
        "Gaussian mixture models each class as several Gaussians. A diagonal covariance matrix, as "
        "in naive Bayes, treats the features as independent. k-NN is the k-nearest-neighbours "
        "classifier. Standardization scales each feature to mean 0 and standard deviation 1.",
    ]
    return ReportBlock(paragraphs=paragraphs, table=table)
