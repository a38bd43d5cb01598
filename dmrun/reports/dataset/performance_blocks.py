"""Report blocks on predictive performance: classifiers, learning curve and confusion matrix."""

from functools import partial

import numpy as np
import pandas as pd

from dmrun.diagnostics.diagnosis import Diagnosis
from dmrun.diagnostics.model_inspection import ModelInspection
from dmrun.diagnostics.statistics.learning_curve import ROW_COUNT_MULTIPLIER
from dmrun.diagnostics.text.formatting import TextFormatter, format_interval, format_percentage
from dmrun.diagnostics.text.property_sentences import format_property_result
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.reports.charts.chart import build_chart
from dmrun.reports.charts.evaluation_plots import (
    draw_confidence_intervals,
    draw_confusion_matrix,
    draw_learning_curve,
)
from dmrun.reports.charts.palette import Palette
from dmrun.reports.dataset.report_data import ClassifierResult
from dmrun.reports.page import ReportBlock

MAX_CONFUSION_MATRIX_CLASS_COUNT = 30
MAX_CONFUSED_PAIR_COUNT = 10
METRIC_DESCRIPTIONS = {
    "error": "The error is the fraction of misclassified rows.",
    "balanced_error": "The balanced error is the mean of the per-class error rates.",
    "auc": "AUC is the area under the ROC curve, averaged over the splits; 1 is best.",
    "average_precision": "Average precision is the area under the precision-recall curve, averaged "
    "over the splits; 1 is best.",
    "log_loss": "Log loss is the mean negative log-probability of the true class; 0 is best.",
    "brier": "The Brier score is the mean squared error of the probabilities; 0 is best.",
    "f1": "F1 is the harmonic mean of precision and recall; 1 is best.",
    "mcc": "Matthews correlation is the correlation of predicted with true labels; 1 is best.",
}


def build_classifiers_block(
    diagnosis: Diagnosis, results: dict[str, ClassifierResult]
) -> ReportBlock:
    """Build the chart and table of the classifiers in `results`, by the metric of `diagnosis`."""
    metric = diagnosis.metric
    rows = [
        {
            "classifier": name,
            "title": CLASSIFIERS[name].display_name or name,
            "value": getattr(scores, metric.column),
            "low": scores.low,
            "high": scores.high,
            "note": note,
        }
        for name, (scores, note) in results.items()
    ]
    table = pd.DataFrame(rows).dropna(subset=["value", "low", "high"])
    table = table.sort_values("value", ascending=not metric.higher_is_better, kind="stable")

    formatter = TextFormatter(diagnosis.features, metric)
    format_value = partial(formatter.format_metric_value, percentage_decimals=1)
    intervals = [
        format_interval(low, high, format_value) for low, high in zip(table.low, table.high)
    ]
    display_table = pd.DataFrame(
        {
            "classifier": table.title,
            metric.title: table.value.map(format_value),
            "95% CI": intervals,
            "name in dmrun": table.classifier,
            "note": table.note,
        }
    )
    charts = []
    if len(table):
        draw_series = partial(draw_confidence_intervals, table=table, palette=Palette())
        title = "Classifiers, best first"
        charts = [build_chart(draw_series, title=title, x_label=metric.title, height_inches=3.4)]
    paragraphs = [
        "Each classifier's hyperparameters were tuned, and it was scored on held-out rows. "
        f"{METRIC_DESCRIPTIONS[metric.column]} The 95% confidence interval (CI) is for its value "
        "on new data.",
        "The blend is a weighted average of the best classifiers' probabilities. A single "
        "classifier can outscore it by chance, so small differences are not meaningful.",
    ]
    return ReportBlock(
        paragraphs=paragraphs, charts=charts, table=display_table.dropna(axis=1, how="all")
    )


def build_learning_curve_block(diagnosis: Diagnosis, inspection: ModelInspection) -> ReportBlock:
    """Build the learning curve of `inspection`, with the extrapolation in `diagnosis`."""
    paragraphs = [format_property_result(diagnosis, name) for name in ("few_rows", "error_floor")]
    losses = inspection.learning_curve.loss_by_train_fraction
    if not diagnosis.has_signal or len(losses) < 2:
        return ReportBlock(paragraphs=paragraphs)

    metric = diagnosis.metric
    # to_loss is its own inverse.
    convert_loss_to_score = metric.to_loss
    blend_loss = inspection.estimated_loss
    score_by_row_count = {}
    for fraction, loss in losses.items():
        # Shift the surrogate's curve so that it ends at the blend's estimated loss.
        shifted_loss = max(blend_loss + loss - losses[1.0], 0)
        row_count = round(fraction * inspection.row_count)
        score_by_row_count[row_count] = convert_loss_to_score(shifted_loss)

    gain = diagnosis.property_results["few_rows"]
    draw_series = partial(
        draw_learning_curve,
        score_by_row_count=score_by_row_count,
        extrapolated_row_count=ROW_COUNT_MULTIPLIER * inspection.row_count,
        extrapolated_score=convert_loss_to_score(blend_loss - gain.value),
        extrapolated_interval=(
            convert_loss_to_score(blend_loss - gain.low),
            convert_loss_to_score(blend_loss - gain.high),
        ),
    )
    chart = build_chart(draw_series, title="Learning curve", x_label="rows", y_label=metric.title)
    paragraphs.append(
        f"The curve shows the {metric.title} when the blend's two highest-weighted classifiers "
        "are trained on subsamples. It is extrapolated to four times as many rows, with a 95% CI."
    )
    return ReportBlock(paragraphs=paragraphs, charts=[chart])


def build_confusion_block(inspection: ModelInspection) -> ReportBlock:
    """Build the confusion matrix of `inspection`, and a table of the most frequent errors."""
    class_names = inspection.class_names
    counts = inspection.confusion_matrix
    error_counts = counts * ~np.eye(len(class_names), dtype=bool)
    pair_count = min(MAX_CONFUSED_PAIR_COUNT, np.count_nonzero(error_counts))
    if not pair_count:
        return ReportBlock(paragraphs=["The blend classified every held-out row correctly."])

    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    cell_indices = np.argsort(-error_counts, axis=None, kind="stable")[:pair_count]
    true_labels, predicted_labels = np.unravel_index(cell_indices, counts.shape)
    table = pd.DataFrame(
        {
            "true class": [class_names[label] for label in true_labels],
            "predicted class": [class_names[label] for label in predicted_labels],
            "percentage of true class": list(map(format_percentage, fractions.flat[cell_indices])),
        }
    )
    charts = []
    if len(class_names) <= MAX_CONFUSION_MATRIX_CLASS_COUNT:
        chart = build_chart(
            partial(draw_confusion_matrix, fractions=fractions, class_names=class_names),
            title="Confusion matrix",
            x_label="predicted class",
            y_label="true class",
            height_inches=3.9,
        )
        charts.append(chart)
    caption = "The blend's most frequent errors on held-out rows."
    return ReportBlock(paragraphs=[caption], charts=charts, table=table)
