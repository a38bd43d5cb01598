"""Spelling of options in messages, for the interface through which the user called dmrun."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto

OptionValue = str | int | float | bool | list[str]


class Interface(Enum):
    """Where the user sets options."""

    PYTHON = auto()
    COMMAND_LINE = auto()
    SWEEP_FILE = auto()


_current_interface = ContextVar("current_interface", default=Interface.PYTHON)


@contextmanager
def use_interface(interface: Interface) -> Iterator[None]:
    """Make `format_option` use the spelling of `interface` in this context."""
    token = _current_interface.set(interface)
    try:
        yield
    finally:
        _current_interface.reset(token)


def get_interface() -> Interface:
    """Return the interface of the current context; by default, Python."""
    return _current_interface.get()


def format_option(name: str, value: OptionValue | None = None) -> str:
    """Spell an option as the user would type it.

    Parameters
    ----------
    name : str
        The Python parameter name, such as ``"time_limit"``.
    value : str, number, bool or list of str, optional
        A value to show with the name.

    Returns
    -------
    str
        For example ``--time none``, ``time='none'`` or ``time = "none"``. Without `value`, the
        flag, or the name in backticks.
    """
    interface = get_interface()
    if interface is Interface.COMMAND_LINE:
        flag = f"--{name.replace('_', '-')}"
        if value is None or value is True:
            return flag
        values = value if isinstance(value, list) else [value]
        return " ".join(f"{flag} {item}" for item in values)
    if value is None:
        return f"`{name}`"
    if interface is Interface.SWEEP_FILE:
        return f"{name} = {json.dumps(value, ensure_ascii=False)}"
    return f"{name}={value!r}"
