"""Progress on standard error: a live bar on a terminal, and periodic plain lines in a log."""

import re
import sys
import threading
import time
from typing import Self

from dmrun.utils.notices import Notice
from dmrun.utils.progress import NoticeCollector

DISPLAY_DELAY_SECONDS = 1.5
LOG_INTERVAL_SECONDS = 15.0
# Control characters in a user's file could inject terminal escape sequences.
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def strip_control_characters(text: str) -> str:
    """Replace each control character in `text`, except the newline, with a space."""
    return _CONTROL_CHARACTER_PATTERN.sub(" ", text)


def print_message(text: str) -> None:
    """Print `text` to standard error, without control characters."""
    print(strip_control_characters(text), file=sys.stderr, flush=True)


def format_duration(seconds: float) -> str:
    """Format a duration in seconds, minutes or hours, such as ``"12 min"``."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours = seconds / 3600
    if hours < 2:
        return f"{round(seconds / 60)} min"
    return f"{hours:.1f} h"


class TerminalProgress(NoticeCollector):
    """A progress listener that prints notices at once, and progress after a delay.

    Work that ends within `DISPLAY_DELAY_SECONDS` shows no progress.
    """

    def __init__(self) -> None:
        super().__init__()
        self._stage = "Starting"
        self._total_count = 0
        self._completed_count = 0
        self._total_cost = 0.0
        self._completed_cost = 0.0
        self._start_time = time.monotonic()
        self._compute_seconds = 0.0
        self._has_reported_compilation = False
        self._stop_event = threading.Event()
        self._display_thread = threading.Thread(target=self._run_display, daemon=True)

    def __enter__(self) -> Self:
        self._display_thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._display_thread.join()

    def start(self, result_count: int, estimated_cost: float) -> None:
        # The display thread divides by the cost once the count is positive, so set the cost first.
        self._total_cost = estimated_cost
        self._completed_cost = 0.0
        self._total_count = result_count
        self._completed_count = 0
        self._start_time = time.monotonic()
        self._compute_seconds = 0.0

    def advance(self, result_count: int, estimated_cost: float) -> None:
        self._completed_count += result_count
        self._completed_cost += estimated_cost

    def add_compute_time(self, seconds: float) -> None:
        self._compute_seconds += seconds

    def set_stage(self, description: str) -> None:
        self._stage = description

    def report_notice(self, notice: Notice) -> None:
        super().report_notice(notice)
        print_message(notice.message)

    def report_result(self, description: str) -> None:
        if self._total_count > 1:
            print_message(description)

    def report_compilation(self) -> None:
        if not self._has_reported_compilation:
            self._has_reported_compilation = True
            print_message(
                "Compiling for this machine. This happens once, and takes up to half a minute."
            )

    @property
    def _is_computing(self) -> bool:
        return self._completed_count < self._total_count

    def _format_status(self) -> str:
        status = self._stage
        if self._is_computing:
            status += f": {self._completed_count:,} of {self._total_count:,}"
            fraction = self._completed_cost / self._total_cost
            elapsed_seconds = self._compute_seconds or time.monotonic() - self._start_time
            # One-time costs, such as imports, would dominate an earlier estimate.
            if fraction > 0.1 or (fraction > 0.002 and elapsed_seconds > 20):
                remaining_time = format_duration(elapsed_seconds * (1 - fraction) / fraction)
                status += f", {fraction:.0%} of the work, about {remaining_time} left"
        return strip_control_characters(status)

    def _run_display(self) -> None:
        if self._stop_event.wait(DISPLAY_DELAY_SECONDS):
            return
        if sys.stderr.isatty():
            self._show_progress_bar()
        else:
            self._print_status_lines()

    def _print_status_lines(self) -> None:
        printed_stage = ""
        print_time = 0.0
        while not self._stop_event.is_set():
            is_new_stage = self._stage != printed_stage
            interval_seconds = DISPLAY_DELAY_SECONDS if is_new_stage else LOG_INTERVAL_SECONDS
            if time.monotonic() - print_time > interval_seconds:
                printed_stage = self._stage
                print_time = time.monotonic()
                print_message(f"{self._format_status()} ...")
            self._stop_event.wait(0.2)

    def _show_progress_bar(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

        progress_bar = Progress(
            SpinnerColumn(),
            BarColumn(20),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        with progress_bar:
            task_id = progress_bar.add_task("", total=None)
            while not self._stop_event.wait(0.1):
                fraction = self._completed_cost / self._total_cost if self._is_computing else 0
                status = self._format_status()
                progress_bar.update(task_id, description=status, total=1, completed=fraction)
