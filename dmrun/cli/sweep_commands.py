"""The commands for experiments: sweep, generate, list and compile."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dmrun.cli import options
from dmrun.cli.output import (
    SIGNAL_EXIT_CODE_OFFSET,
    ExitCode,
    print_records,
    redirect_stdout_to_stderr,
)
from dmrun.datasets.option_types import OutputFormat
from dmrun.utils.terminal import TerminalProgress, format_duration, print_message

if TYPE_CHECKING:
    from dmrun.commands.sweep import SweepResult
    from dmrun.runner.sweep.plan import SweepPlan

LEADERBOARD_COLUMNS = (
    *("classifier", "published", "mean_rank", "elo", "ratio"),
    *("failures", "fallbacks", "missing"),
)

app = typer.Typer()


@app.command()
def sweep(
    sweep_file: Annotated[
        str, Argument(metavar="FILE", help="A sweep file, or a name from `dmrun list sweeps`.")
    ],
    store: options.StoreDirectoryOption = options.DEFAULT_STORE_DIRECTORY,
    address: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Connect to this Ray cluster instead of starting Ray."),
    ] = None,
    jobs: options.JobsOption = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="EXPERIMENT", help="Run only this experiment; * is a wildcard."),
    ] = None,
    repeats: Annotated[
        int | None, Option(min=1, help="Override the number of repeats in the sweep file.")
    ] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run shard I of N.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Validate the sweep file and count the pending results.")
    ] = False,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Run a sweep, store the results and write a report.

    Stored results are not recomputed, so the same command resumes an interrupted sweep.
    """
    with TerminalProgress() as progress, redirect_stdout_to_stderr():
        from dmrun.commands.common.sweep_execution import SweepFilter, SweepInterrupted
        from dmrun.commands.sweep import estimate_pending_work, run_sweep

        sweep_filter = SweepFilter(only or (), repeats, shard)
        try:
            if dry_run:
                estimates = estimate_pending_work(sweep_file, store, sweep_filter, progress)
            else:
                result = run_sweep(
                    sweep_file, store, sweep_filter, progress, address=address, jobs=jobs
                )
        except SweepInterrupted as interruption:
            print_message(f"Stopped: {interruption}.")
            raise typer.Exit(SIGNAL_EXIT_CODE_OFFSET + interruption.signal_number) from None

    if dry_run:
        print_records(estimates, output_format)
        return
    _print_sweep_result(result, store, output_format)
    if result.failed_count:
        raise typer.Exit(ExitCode.FAILURE)


def _print_sweep_result(result: "SweepResult", store: Path, output_format: OutputFormat) -> None:
    print_records(result.summary.status, output_format)
    tables = [result.summary.meta_scores, result.summary.tests]
    if result.plan.spec.leaderboard or result.plan.spec.baseline:
        tables.append(
            [
                {name: row[name] for name in LEADERBOARD_COLUMNS}
                for row in result.summary.leaderboard
            ]
        )
    for records in tables:
        if output_format == "table" and records:
            print()
            print_records(records)

    is_default_store = store == options.DEFAULT_STORE_DIRECTORY
    store_argument = "" if is_default_store else f" --store {shlex.quote(str(store))}"
    duration = format_duration(result.elapsed_seconds)
    print_message(f"\nComputed {result.computed_count:,} results in {duration}.")
    if result.failed_count:
        print_message(f"{result.failed_count:,} failed; the next run retries them.")
        print_message(f"Failure reasons: dmrun status{store_argument}")
    print_message(f"Report: {store / 'report.html'}")
    print_message(f'Try: dmrun sql{store_argument} "{_build_example_query(result.plan)}"')


def _build_example_query(plan: "SweepPlan") -> str:
    has_classifiers = any(
        unit.kind == "classifier" for units in plan.units_by_experiment.values() for unit in units
    )
    if has_classifiers:
        query = "SELECT experiment, classifier, avg(error) FROM errors"
    else:
        query = "SELECT experiment, measure, avg(value) FROM measures"
    return f"{query} GROUP BY ALL ORDER BY 1, 3"


@app.command()
def generate(
    generator: Annotated[
        str, Argument(metavar="GENERATOR", help="A name from `dmrun list generators`.")
    ],
    assignments: Annotated[
        list[str] | None,
        Argument(
            metavar="[NAME=VALUE]...", help="Generator parameters, such as n_classes=4 sd=0.5."
        ),
    ] = None,
    output_path: Annotated[
        Path | None,
        options.build_output_option("A .csv, .tsv or .parquet file; by default CSV is printed."),
    ] = None,
    seed: options.SeedOption = 0,
) -> None:
    """Generate a synthetic dataset."""
    with TerminalProgress() as progress:
        progress.set_stage("Generating")
        from dmrun.commands.generate import generate_table, parse_parameters
        from dmrun.datasets.writers import write_table

        params = parse_parameters(assignments or [])
        write_table(generate_table(generator, params, seed), output_path)


@app.command("list")
def list_components(
    kind: Annotated[
        str | None, Argument(metavar="[measures|properties|classifiers|generators|datasets|sweeps]")
    ] = None,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """List the built-in components, datasets and sweeps."""
    from dmrun.commands.list import build_component_records

    print_records(build_component_records(kind), output_format)


@app.command("compile")
def precompile_kernels(jobs: options.JobsOption = None) -> None:
    """Compile the numeric kernels, and print their directory.

    Otherwise each command compiles the kernels it needs on first use, which takes several seconds.
    Run this when you build a container image or set up a cluster node.
    """
    with TerminalProgress() as progress:
        from dmrun.commands.compile import compile_kernels

        cache_directory = compile_kernels(progress, jobs)
    print(cache_directory)
