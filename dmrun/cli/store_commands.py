"""The commands that operate on a result store: status, sql, report and tune."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dmrun.cli import options
from dmrun.cli.output import print_records, print_rows
from dmrun.datasets.option_types import ColumnOptions
from dmrun.learning.options import EvaluationOptions
from dmrun.runner.store.paths import load_sql
from dmrun.utils.exceptions import InputError
from dmrun.utils.terminal import TerminalProgress

app = typer.Typer()


@app.command()
def status(
    store: options.StoreDirectoryOption = options.DEFAULT_STORE_DIRECTORY,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Count completed, failed and pending results.

    Failed results are listed with their reasons.
    """
    from dmrun.runner.store.reader import StoreSnapshot

    with TerminalProgress() as progress, StoreSnapshot(store, progress) as snapshot:
        column_names, rows = snapshot.fetch_columns_and_rows(load_sql("status"))
    print_rows(column_names, rows, output_format)


@app.command()
def sql(
    query: Annotated[
        str, Argument(metavar="QUERY", help="A DuckDB SQL query, such as 'SHOW TABLES'.")
    ],
    store: options.StoreDirectoryOption = options.DEFAULT_STORE_DIRECTORY,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Run a read-only query on a store, even during a sweep."""
    from dmrun.runner.store.reader import StoreSnapshot

    with TerminalProgress() as progress, StoreSnapshot(store, progress) as snapshot:
        progress.set_stage("Running the query")
        column_names, rows = snapshot.fetch_columns_and_rows(query)
    print_rows(column_names, rows, output_format)


@app.command()
@options.add_shared_options(*options.VALIDATION_OPTIONS)
def report(
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    source: Annotated[
        str | None, Argument(metavar="[DATA]", help="A data file; by default the store is used.")
    ] = None,
    store: options.StoreDirectoryOption = options.DEFAULT_STORE_DIRECTORY,
    output_path: Annotated[Path | None, options.build_output_option("HTML file to write.")] = None,
    figure_directory: Annotated[
        Path | None,
        Option("--figures", metavar="DIR", help="Also save each figure here, as SVG and PDF."),
    ] = None,
) -> None:
    """Write a standalone HTML report for a store or a dataset."""
    with TerminalProgress() as progress:
        from dmrun.commands.report import write_dataset_report, write_store_report
        from dmrun.datasets.loading import load_single_dataset

        if source is None or Path(source, "store.json").exists():
            report_path = write_store_report(
                source or store, output_path, figure_directory, progress
            )
        else:
            dataset = load_single_dataset(source, column_options, progress)
            report_path = write_dataset_report(
                dataset, evaluation_options, output_path, figure_directory, progress
            )
    print(report_path)


@app.command()
def tune(
    store: options.StoreDirectoryOption = options.DEFAULT_STORE_DIRECTORY,
    sweep: Annotated[
        str | None, Option(metavar="NAME", help="Sweep to use; by default all.")
    ] = None,
    train: Annotated[
        list[str] | None,
        Option(metavar="EXPERIMENT", help="Experiment to train on. Repeatable."),
    ] = None,
    test: Annotated[
        str | None, Option(metavar="EXPERIMENT", help="Experiment whose errors are predicted.")
    ] = None,
    compare: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=A,B",
            help="A named set of measures. Repeat it to compare other sets with the first.",
        ),
    ] = None,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Train and score meta-learners on the results in a store.

    They predict classifier errors from measures. The options override the [meta] table of the
    sweep file.
    """
    measure_sets = _parse_measure_sets(compare or [])
    with TerminalProgress() as progress:
        from dmrun.commands.common.tune_records import collect_tune_records
        from dmrun.commands.tune import tune_meta_learners

        summaries = tune_meta_learners(
            store, progress, sweep_name=sweep, train=train, test=test, compare=measure_sets
        )

    scores, comparisons = collect_tune_records(summaries)
    if comparisons and output_format == "table":
        print_records(scores)
        print()
        print_records(comparisons)
    elif comparisons and compare:
        print_records(comparisons, output_format)
    else:
        print_records(scores, output_format)


def _parse_measure_sets(arguments: list[str]) -> dict[str, list[str]]:
    """Parse the ``NAME=A,B`` values of ``--compare``. Without ``NAME=``, the value is the name."""
    if len(arguments) == 1:
        raise InputError(
            f"--compare needs at least two sets of measures, but got only {arguments[0]!r}. "
            "Repeat the option; the first set is the baseline."
        )
    return {argument.partition("=")[0]: [argument.rpartition("=")[2]] for argument in arguments}
