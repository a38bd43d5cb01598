"""The commands that combine, compare and shrink stores: merge, diff, remove and gc."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dmrun.cli import options
from dmrun.cli.output import ExitCode, print_records, print_rows, print_sentences
from dmrun.datasets.option_types import OutputFormat
from dmrun.utils.confirmation import confirm_deletion
from dmrun.utils.terminal import TerminalProgress, print_message

if TYPE_CHECKING:
    import pyarrow as pa

    from dmrun.runner.store.result_diff import SweepComparison

# In the format "table", a longer diff is summarised.
MAX_TABLE_ROW_COUNT = 50

YesOption = Annotated[bool, Option("--yes", "-y", help="Delete without asking.")]
DryRunOption = Annotated[bool, Option("--dry-run", help="Only show what would be deleted.")]

app = typer.Typer()


@app.command()
def merge(
    sources: Annotated[list[Path], Argument(metavar="STORE...", help="Source stores.")],
    store: Annotated[
        Path, options.build_store_option("Destination store.")
    ] = options.DEFAULT_STORE_DIRECTORY,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Merge stores, such as the shards of a sweep."""
    with TerminalProgress() as progress:
        from dmrun.commands.merge import merge_stores
        from dmrun.runner.store.merge import MergeSummary

        summaries = merge_stores(store, sources, progress)
    print_rows(MergeSummary._fields, summaries, output_format)


@app.command()
def diff(
    store: Annotated[
        Path, Argument(metavar="STORE", help="The store with the old results, or both runs.")
    ] = options.DEFAULT_STORE_DIRECTORY,
    other: Annotated[
        Path | None, Argument(metavar="OTHER", help="The store with the new results.")
    ] = None,
    sweep: Annotated[
        str | None, Option(metavar="NAME", help="Sweep to compare; by default all.")
    ] = None,
    summary: Annotated[
        bool | None,
        Option(
            "--summary/--all",
            show_default=False,
            help="Print a row for each measure or classifier, or one for each result. By default, "
            f"only a table of over {MAX_TABLE_ROW_COUNT} results is summarised.",
        ),
    ] = None,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Show which results changed, and why.

    Compares two stores or, without OTHER, the last two runs of each sweep.
    """
    from dmrun.commands.diff import open_diff

    with ExitStack() as resources:
        with TerminalProgress() as progress:
            result_diff = resources.enter_context(open_diff(store, other, sweep, progress))
        sentences = list(map(_describe_comparison, result_diff.comparisons))
        row_count = sum(comparison.row_count for comparison in result_diff.comparisons)
        if summary is None and output_format == "table" and row_count > MAX_TABLE_ROW_COUNT:
            summary = True
            sentences.append("This is a summary. For each result, add --all or --format csv.")
        if row_count or output_format != "table":
            reader = result_diff.read_summary() if summary else result_diff.read_rows()
            print_rows(reader.schema.names, _iterate_rows(reader), output_format)
    if sentences:
        print_sentences(sentences, output_format)


def _iterate_rows(reader: "pa.RecordBatchReader") -> Iterator[tuple[object, ...]]:
    for batch in reader:
        yield from zip(*(column.to_pylist() for column in batch.columns))


def _describe_comparison(comparison: "SweepComparison") -> str:
    from dmrun.runner.store.result_diff import CHANGE_NAMES

    labels = {name: name for name in CHANGE_NAMES}
    labels |= {"unchanged": "computed again with the same outcome", "pending": "still pending"}
    counts = [
        f"{comparison.counts[name]:,} {label}"
        for name, label in labels.items()
        if name in comparison.counts
    ]
    if not comparison.row_count:
        counts.insert(0, "no differences")
    period = ""
    if comparison.old_time and comparison.new_time:
        period = f", runs of {comparison.old_time:%F %T} and {comparison.new_time:%F %T} UTC"
    return f"{comparison.sweep}{period}: {', '.join(counts)}."


@app.command()
def remove(
    sweeps: Annotated[list[str], Argument(metavar="SWEEP...", help="Names from `dmrun status`.")],
    store: options.StoreDirectoryOption = options.DEFAULT_STORE_DIRECTORY,
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Delete a sweep from a store.

    Results that another sweep shares stay. It first shows what will be deleted, and asks.
    """
    _clean_store(store, sweeps, output_format, yes=yes, dry_run=dry_run)


@app.command("gc")
def collect_garbage(
    store: options.StoreDirectoryOption = options.DEFAULT_STORE_DIRECTORY,
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Delete results that each sweep's last two runs do not need.

    It first shows what will be deleted, and asks.
    """
    _clean_store(store, None, output_format, yes=yes, dry_run=dry_run)


def _clean_store(
    store: Path, sweeps: list[str] | None, output_format: OutputFormat, *, yes: bool, dry_run: bool
) -> None:
    from dmrun.commands.cleanup import OUTPUT_COLUMNS, prepare_cleanup

    with ExitStack() as resources:
        with TerminalProgress() as progress:
            cleanup = resources.enter_context(
                prepare_cleanup(store, sweeps, progress, dry_run=dry_run)
            )
        if cleanup.records or output_format != "table":
            print_records(cleanup.records, output_format, OUTPUT_COLUMNS)
        if not cleanup.records:
            print_sentences(["There is nothing to delete."], output_format)
        elif dry_run:
            print_message(f"This would delete {cleanup.describe_contents()}.")
        elif yes or confirm_deletion(cleanup.describe_contents()):
            with TerminalProgress() as progress:
                cleanup.delete_contents(progress)
            print_message(f"Deleted {cleanup.describe_contents()}.")
            if cleanup.defers_generated_files:
                print_message(
                    "The next `dmrun sweep` writes results.duckdb and report.html, even if it has "
                    "nothing to compute. Queries do not need them."
                )
        else:
            print_message("Nothing was deleted.")
            raise typer.Exit(ExitCode.FAILURE)
