"""The analysis commands: explain, predict, competence, select-features and select-rows."""

from typing import Annotated

import typer
from typer import Option

from dmrun.cli import options
from dmrun.cli.output import print_records, print_sentences, redirect_stdout_to_stderr
from dmrun.datasets.option_types import (
    ColumnOptions,
    PredictionMethod,
    RowSelectionMethod,
    SearchDirection,
)
from dmrun.learning.options import EvaluationOptions
from dmrun.utils.errors import format_count
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.terminal import TerminalProgress

app = typer.Typer()

SweepNamesOption = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="Learn only from this sweep of the store. Repeatable."),
]


@app.command()
@options.add_shared_options(*options.VALIDATION_OPTIONS)
def explain(
    sources: options.DatasetListArgument,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Estimate the best model's performance, and explain it.

    Each property is tested by comparing two models that differ only in whether they model it.
    'value' is the resulting improvement in the metric, and 'low' and 'high' bound its 95%
    confidence interval. For label_noise, 'value' is the estimated fraction of incorrect labels.
    For error_floor, it is the minimum error that any model can achieve with these features.
    """
    with TerminalProgress() as progress, redirect_stdout_to_stderr():
        from dmrun.commands.explain import DISPLAY_COLUMNS, OUTPUT_COLUMNS, explain_dataset
        from dmrun.datasets.loading import load_datasets

        datasets = load_datasets(sources, column_options, progress)
        explanations = [
            explain_dataset(dataset, evaluation_options, progress) for dataset in datasets
        ]

    is_table = output_format == "table"
    records = []
    for explanation in explanations:
        records += explanation.build_display_records() if is_table else explanation.build_records()
    if output_format not in ("table", "json"):
        # Only JSON can represent a list in a cell.
        records = [record | {"columns": ", ".join(record["columns"])} for record in records]
    print_records(records, output_format, DISPLAY_COLUMNS if is_table else OUTPUT_COLUMNS)
    for explanation in explanations:
        heading = explanation.dataset.name if len(explanations) > 1 else None
        print_sentences(explanation.sentences, output_format, heading)


@app.command()
@options.add_shared_options(*options.DATASET_OPTIONS, options.PREDICTED_METRIC)
def predict(
    sources: options.DatasetListArgument,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    measures_only: Annotated[
        bool,
        Option("--measures-only", help="Do not use landmarks (the errors of fast classifiers)."),
    ] = False,
    method: Annotated[
        PredictionMethod | None,
        options.build_choice_option(
            "--method",
            PredictionMethod,
            "'learned', the default, is a regression model, 'neighbours' averages the nearest "
            "reference datasets, 'thesis' uses the nearest synthetic dataset, and 'estimator' is "
            "the regressor in the sweep's meta table.",
        ),
    ] = None,
    store: options.TrainingStoreOption = None,
    sweep: SweepNamesOption = None,
    measure: Annotated[
        list[str] | None,
        Option(
            metavar="FILE:NAME",
            help=(
                "The code of a custom measure of the store, if it has moved or the sweep ran "
                "elsewhere. Repeatable."
            ),
        ),
    ] = None,
    estimator: Annotated[
        str | None,
        Option(metavar="MODULE:NAME", help="A scikit-learn regressor to fit to the store."),
    ] = None,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Predict each classifier's error from complexity measures.

    'low' and 'high' bound a 90% prediction interval for the error on new rows.
    """
    with TerminalProgress() as progress, redirect_stdout_to_stderr():
        from dmrun.commands.predict import ErrorPredictor, get_output_columns
        from dmrun.datasets.loading import load_datasets

        predictor = ErrorPredictor(
            evaluation_options,
            progress,
            measures_only=measures_only,
            method=method,
            store=store,
            sweeps=sweep or (),
            measures=measure,
            estimator=estimator,
        )
        datasets = load_datasets(sources, column_options, progress)
        reports = [predictor.predict(dataset) for dataset in datasets]

    records = [record for report in reports for record in report.table.to_dict("records")]
    print_records(records, output_format, get_output_columns(evaluation_options.metric))
    for dataset, report in zip(datasets, reports):
        heading = dataset.name if len(reports) > 1 else None
        print_sentences(report.sentences, output_format, heading)


@app.command()
def competence(
    store: options.TrainingStoreOption = None,
    sweep: SweepNamesOption = None,
    experiment: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Use only the datasets of this experiment. Repeatable."),
    ] = None,
    metric: options.PredictedMetricOption = "error",
    regression: Annotated[
        bool, Option("--regression", help="Print only the regression models.")
    ] = False,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Find when each classifier is better or worse than others.

    Each rule is a condition on measures. 'support' is the number of datasets that satisfy it.
    'precision' is the rule's precision on held-out datasets, and 'base_rate' is the fraction of
    all datasets for which its verdict is true.
    """
    with TerminalProgress() as progress:
        from dmrun.runner.meta.competence import (
            RULE_COLUMNS,
            find_rules,
            fit_regressions,
            load_store_or_atlas,
        )

        meta_dataset = load_store_or_atlas(store, metric, experiment or [], sweep or (), progress)
        notice = Notice.info(
            NoticeCode.META_DATASET_SIZE,
            f"training on {format_count(len(meta_dataset), 'dataset')}; "
            f"{meta_dataset.unfinished_count} with incomplete results are excluded",
            dataset_count=len(meta_dataset),
            unfinished_count=meta_dataset.unfinished_count,
        )
        progress.report_notice(notice)
        progress.set_stage("Searching for rules")
        rules = find_rules(meta_dataset)
        regressions = fit_regressions(meta_dataset)

    if regression:
        print_records(regressions, output_format)
        return
    print_records(rules, output_format, RULE_COLUMNS)
    if output_format == "table":
        print()
        print_records(regressions)


@app.command()
@options.add_shared_options(*options.VALIDATION_OPTIONS, options.FEATURE_SELECTION_FOLDS)
def select_features(
    source: options.DatasetArgument,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    count: Annotated[
        int | None,
        Option(min=1, help="Number of features; by default as many as improve the criterion."),
    ] = None,
    criterion: Annotated[
        str, Option(metavar="MEASURE", help="Measure that the search optimises.")
    ] = "neighbourhood_brier",
    direction: Annotated[
        SearchDirection,
        options.build_choice_option(
            "--direction", SearchDirection, "Forward selection or backward elimination."
        ),
    ] = "forward",
    output_path: options.OutputPathOption = None,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Select and rank the features that separate the classes."""
    with TerminalProgress() as progress:
        from dmrun.commands.select_features import run_select_features
        from dmrun.selection.feature_selection import FeatureSearchConfig

        search_config = FeatureSearchConfig(criterion, direction, count)
        report = run_select_features(
            source, search_config, column_options, evaluation_options, output_path, progress
        )
    print_records(report.records, output_format)
    print_sentences(report.sentences, output_format)


@app.command()
@options.add_shared_options(*options.VALIDATION_OPTIONS)
def select_rows(
    source: options.DatasetArgument,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    method: Annotated[
        RowSelectionMethod,
        options.build_choice_option(
            "--method",
            RowSelectionMethod,
            "'edit' removes mislabelled rows, and 'condense' removes redundant rows.",
        ),
    ] = "edit",
    output_path: options.OutputPathOption = None,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Remove mislabelled or redundant rows."""
    with TerminalProgress() as progress:
        from dmrun.commands.select_rows import run_select_rows

        report = run_select_rows(
            source, method, column_options, evaluation_options, output_path, progress
        )
    print_records(report.records, output_format)
    print_sentences(report.sentences, output_format)
