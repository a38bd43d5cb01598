"""A yes-or-no question before an irreversible action."""

import sys

from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import Interface, format_option, get_interface
from dmrun.utils.terminal import strip_control_characters


def confirm_deletion(description: str) -> bool:
    """Ask in the terminal or the notebook whether to delete `description`. The default is no.

    Raises
    ------
    InputError
        If there is nobody to ask.
    """
    prompt = strip_control_characters(f"Delete {description}? [y/N] ")
    is_notebook = get_interface() is Interface.PYTHON and "ipykernel" in sys.modules
    try:
        if is_notebook:
            return _is_affirmative(input(prompt))
        if sys.stdin and sys.stdin.isatty():
            # Standard output may be redirected to a file.
            print(prompt, end="", file=sys.stderr, flush=True)
            return _is_affirmative(sys.stdin.readline())
    except NotImplementedError:
        pass  # The notebook runs without a front end.
    raise InputError(
        "nothing was deleted, because there is no terminal to ask for confirmation. Pass "
        f"{format_option('yes', True)} to delete {description}."
    )


def _is_affirmative(answer: str) -> bool:
    return answer.strip().lower() in ("y", "yes")
