"""The retry policy for work whose process, worker or node fails.

A batch that fails twice is split. A single unit that fails twice runs in isolation, with no other
task on its node, and only isolated attempts count towards `MAX_ATTEMPTS`. Every sequence of
failures therefore ends in a result or in the failure of one unit.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

MAX_ATTEMPTS = 3
FAILURES_BEFORE_ISOLATION = 2
# The delay after each isolated failure that another program's memory use may have caused. Later
# failures always count, or a node under constant pressure would retry an oversized unit forever.
RETRY_DELAYS_SECONDS = (5, 15, 45, 135)


class FailureCause(Enum):
    """Why an attempt returned no result. The value is the text for the ``failure`` column."""

    PROCESS_KILLED = "its process was killed (probably out of memory)"
    MEMORY_PRESSURE = "its worker ran out of memory"
    WORKER_DIED = "its worker died"
    NODE_LOST = "its node was lost"
    SETUP_FAILED = "its worker could not start"

    @property
    def is_out_of_memory(self) -> bool:
        """Whether the cause indicates a lack of memory."""
        return self in (FailureCause.PROCESS_KILLED, FailureCause.MEMORY_PRESSURE)


class RetryAction(Enum):
    """What to do with work after a failed attempt."""

    RETRY = auto()
    SPLIT = auto()
    FAIL = auto()


@dataclass(frozen=True)
class RetryState:
    """The failure history of a batch or a unit.

    Attributes
    ----------
    failure_count : int, default=0
        The number of failures while other tasks could run on the same node.
    isolated_attempt_count : int, default=0
        The number of isolated failures that count towards `MAX_ATTEMPTS`.
    delayed_retry_count : int, default=0
        The number of isolated failures that were attributed to another program.
    delay_seconds : float, default=0
        The delay before the next attempt.
    """

    failure_count: int = 0
    isolated_attempt_count: int = 0
    delayed_retry_count: int = 0
    delay_seconds: float = 0

    def requires_isolation(self, result_count: int) -> bool:
        """Return whether work with `result_count` results must be the only task on its node."""
        return result_count == 1 and self.failure_count >= FAILURES_BEFORE_ISOLATION


class RetryDecision(NamedTuple):
    """The `action` after a failure, and the `retry_state` of each attempt that follows."""

    action: RetryAction
    retry_state: RetryState


def decide_retry(
    retry_state: RetryState, result_count: int, *, is_external_pressure_possible: bool = False
) -> RetryDecision:
    """Decide how to continue after a failed attempt.

    Parameters
    ----------
    retry_state : RetryState
        The history before this failure.
    result_count : int
        The number of results in the failed work.
    is_external_pressure_possible : bool, default=False
        Whether memory ran out and another program may have been using it.

    Returns
    -------
    RetryDecision
        The action, which is ``FAIL`` only for a single unit, and the updated history.
    """
    if not retry_state.requires_isolation(result_count):
        if result_count > 1 and retry_state.failure_count:
            return RetryDecision(RetryAction.SPLIT, RetryState(failure_count=1))
        next_state = replace(retry_state, failure_count=retry_state.failure_count + 1)
        return RetryDecision(RetryAction.RETRY, next_state)

    delay_index = retry_state.delayed_retry_count
    if is_external_pressure_possible and delay_index < len(RETRY_DELAYS_SECONDS):
        next_state = replace(
            retry_state,
            delayed_retry_count=delay_index + 1,
            delay_seconds=RETRY_DELAYS_SECONDS[delay_index],
        )
        return RetryDecision(RetryAction.RETRY, next_state)

    attempt_count = retry_state.isolated_attempt_count + 1
    next_state = replace(retry_state, isolated_attempt_count=attempt_count, delay_seconds=0)
    action = RetryAction.RETRY if attempt_count < MAX_ATTEMPTS else RetryAction.FAIL
    return RetryDecision(action, next_state)


def format_attempts_exhausted(reason: str) -> str:
    """Return the failure text of a unit that failed `MAX_ATTEMPTS` times for `reason`."""
    return f"{reason} in each of {MAX_ATTEMPTS} attempts"
