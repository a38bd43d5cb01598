"""The commands that compute values on a dataset: measure, hardness and evaluate."""

from typing import Annotated

import typer
from typer import Option

from dmrun.cli import options
from dmrun.cli.output import (
    ExitCode,
    print_records,
    print_rows,
    print_sentences,
    redirect_stdout_to_stderr,
)
from dmrun.datasets.option_types import Breakdown, ColumnOptions
from dmrun.learning.options import EvaluationOptions
from dmrun.utils.terminal import TerminalProgress, print_message

app = typer.Typer()


@app.command()
@options.add_shared_options(*options.MEASURE_OPTIONS)
def measure(
    sources: options.DatasetListArgument,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help=(
                "Measures, groups (thesis, review, lorena, landmarks, extra, signs, contrasts, "
                "properties), symbols such as review.N1, or your own function of X and y as "
                "FILE:NAME."
            ),
        ),
    ] = None,
    breakdown: Annotated[
        Breakdown | None,
        options.build_choice_option(
            "--by", Breakdown, "Report a value for each feature, class pair or class."
        ),
    ] = None,
    jobs: options.JobsOption = None,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Compute data complexity measures."""
    with TerminalProgress() as progress, redirect_stdout_to_stderr():
        from dmrun.commands.measure import (
            describe_measure,
            get_output_columns,
            measure_datasets,
            requires_cross_validation,
        )
        from dmrun.datasets.loading import load_datasets
        from dmrun.runner.plugins.measures import resolve_measures

        measures = resolve_measures(only or "all")
        detect_leakage = requires_cross_validation(measures)
        datasets = load_datasets(sources, column_options, progress, detect_leakage=detect_leakage)
        records = measure_datasets(
            datasets,
            evaluation_options,
            progress,
            measures=measures,
            by=breakdown,
            worker_count=jobs,
        )

    column_names = get_output_columns(breakdown)
    if output_format == "table" and not breakdown:
        column_names.insert(column_names.index("note"), "meaning")
        meanings = {name: describe_measure(source) for name, source in measures.items()}
        records = [record | {"meaning": meanings[record["measure"]]} for record in records]
    print_records(records, output_format, column_names)
    if any(record.get("failed") for record in records):
        raise typer.Exit(ExitCode.FAILURE)


@app.command()
@options.add_shared_options(*options.MEASURE_OPTIONS)
def hardness(
    source: options.DatasetArgument,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Compute the instance hardness of each row. Data rows are numbered from 1.

    'label_probability' is the blend's out-of-fold probability for the row's label, and
    'likely_label' is its out-of-fold prediction. To find label errors, inspect the rows with the
    lowest 'label_probability' first.
    """
    with TerminalProgress() as progress:
        from dmrun.commands.hardness import compute_hardness_columns
        from dmrun.datasets.loading import load_single_dataset

        dataset = load_single_dataset(source, column_options, progress)
        columns = compute_hardness_columns(dataset, evaluation_options, progress)
    rows = zip(*(values.tolist() for values in columns.values()))
    print_rows(list(columns), rows, output_format)


@app.command()
@options.add_shared_options(*options.VALIDATION_OPTIONS, options.TIME_LIMIT)
def evaluate(
    sources: options.DatasetListArgument,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    classifiers: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help=(
                "Names from `dmrun list classifiers`, or custom estimators as FILE:NAME; "
                "by default all,blend."
            ),
        ),
    ] = None,
    raw: options.RawOption = False,
    inner_folds: options.InnerFoldsOption = None,
    jobs: options.JobsOption = None,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Tune, cross-validate and rank classifiers.

    Every metric except 'best_cv_error' is corrected for the bias of hyperparameter tuning. 'low'
    and 'high' bound a 95% confidence interval for the selected metric. 'majority_error' is the
    error of the majority-class baseline. 'auc' is 0.5 for a random ranking and 1 for a perfect one.
    """
    is_interrupted = False
    with TerminalProgress() as progress, redirect_stdout_to_stderr():
        from dmrun.commands.evaluate import OUTPUT_COLUMNS, ClassifierEvaluation
        from dmrun.datasets.loading import load_datasets

        evaluation = ClassifierEvaluation(
            classifiers or None, evaluation_options, raw=raw, inner_folds=inner_folds
        )
        datasets = load_datasets(sources, column_options, progress)
        try:
            evaluation.evaluate_datasets(datasets, progress, jobs)
        except KeyboardInterrupt:
            print_message("Interrupted. Completed results:")
            is_interrupted = True

    records = evaluation.build_records()
    column_names = evaluation.get_display_columns() if output_format == "table" else OUTPUT_COLUMNS
    print_records(records, output_format, column_names)
    notices = evaluation.build_best_classifier_notices()
    if notices:
        print_sentences([notice.message for notice in notices], output_format)
    if is_interrupted:
        raise typer.Exit(ExitCode.INTERRUPTED)
    if evaluation.has_failures:
        raise typer.Exit(ExitCode.FAILURE)
