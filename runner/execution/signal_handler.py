"""Graceful shutdown on SIGINT and SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A further SIGINT raises KeyboardInterrupt immediately.
MAX_DEFERRED_INTERRUPTS = 2


class SignalHandler:
    """Records SIGINT and SIGTERM as a stop request, so that neither interrupts a write.

    Attributes
    ----------
    handled_signals : tuple of int
        The signals to handle. It is empty outside the main thread, which alone can set handlers.
    received_signals : list of int
        The signal numbers received so far, in order.
    """

    def __init__(self) -> None:
        is_main_thread = threading.current_thread() is threading.main_thread()
        self.handled_signals = STOP_SIGNALS if is_main_thread else ()
        self.received_signals: list[int] = []

    def install_handlers(self) -> None:
        """Replace the current handlers of `handled_signals`."""
        for signal_number in self.handled_signals:
            signal.signal(signal_number, self._record_signal)

    def is_stop_requested(self) -> bool:
        """Return whether a signal has been received."""
        return bool(self.received_signals)

    def _record_signal(self, signal_number: int, frame: FrameType | None) -> None:
        self.received_signals.append(signal_number)
        if self.received_signals.count(signal.SIGINT) > MAX_DEFERRED_INTERRUPTS:
            raise KeyboardInterrupt


@contextmanager
def handle_stop_signals() -> Iterator[SignalHandler]:
    """Install a `SignalHandler` in this context, and restore the previous handlers on exit."""
    signal_handler = SignalHandler()
    previous_handlers = {
        signal_number: signal.getsignal(signal_number)
        for signal_number in signal_handler.handled_signals
    }
    signal_handler.install_handlers()
    try:
        yield signal_handler
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)
