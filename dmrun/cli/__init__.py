"""The ``dmrun`` command line.

Each command parses its arguments, calls `dmrun.commands` and prints the result. Commands defer
their imports, so that ``--help`` and ``sql`` start quickly.
"""

import atexit
import gc
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from dmrun.cli import (
    analysis_commands,
    dataset_commands,
    lifecycle_commands,
    model_commands,
    store_commands,
    sweep_commands,
)
from dmrun.cli.output import STDOUT_DESCRIPTOR, ExitCode
from dmrun.runner.store.paths import StoreWriteError
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import Interface, use_interface
from dmrun.utils.terminal import print_message

GARBAGE_COLLECTION_THRESHOLDS = (200_000, 50, 100)

app = typer.Typer(
    help="Which classifier suits this dataset, and why? Try `dmrun explain iris`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(analysis_commands.app)
app.add_typer(dataset_commands.app)
app.add_typer(model_commands.app)
app.add_typer(sweep_commands.app)
app.add_typer(store_commands.app)
app.add_typer(lifecycle_commands.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"dmrun {version('dmrun')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in ``sys.argv``, and exit with an `ExitCode`."""
    _configure_process()
    try:
        _run_command()
    except InputError as error:
        print_message(f"error: {error}")
        sys.exit(ExitCode.INVALID_INPUT)
    except StoreWriteError as error:
        print_message(f"error: {error}")
        sys.exit(ExitCode.SYSTEM_ERROR)
    except _get_memory_error_types():
        print_message(
            "error: out of memory. Use a subset of the data, or a machine with more memory."
        )
        sys.exit(ExitCode.SYSTEM_ERROR)
    except BrokenPipeError:
        _discard_stdout()
        sys.exit(ExitCode.FAILURE)
    except OSError as error:
        _discard_stdout()
        with suppress(OSError):
            print_message(f"error: {error.filename or 'cannot write'}: {error.strerror or error}.")
        sys.exit(ExitCode.SYSTEM_ERROR)


def _configure_process() -> None:
    # Starting the BLAS threads takes longer than they would save on small matrix products.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # By default Arrow's allocator reserves 1 GiB at once, which can exceed a job's memory limit.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "64MiB")
    # Importing the numeric libraries creates many objects and no garbage. Collecting cycles during
    # the imports and again at exit takes a quarter of a short command's run time.
    gc.set_threshold(*GARBAGE_COLLECTION_THRESHOLDS)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def _run_command() -> None:
    try:
        with use_interface(Interface.COMMAND_LINE):
            app(prog_name="dmrun")
    finally:
        sys.stdout.flush()


def _discard_stdout() -> None:
    """Redirect standard output to the null device, so that the flush at exit cannot fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT_DESCRIPTOR)


def _get_memory_error_types() -> tuple[type[Exception], ...]:
    """Return the out-of-memory exception types, including DuckDB's only if it is imported."""
    duckdb = sys.modules.get("duckdb")
    return (MemoryError, duckdb.OutOfMemoryException) if duckdb else (MemoryError,)
