"""The public exception and warning types."""

from dmrun.utils.urls import redact_urls


class InputError(ValueError):
    """Invalid input. The message names the source, the invalid value and how to correct it.

    The credentials in any URL are removed from the message.
    """

    def __init__(self, message: str) -> None:
        super().__init__(redact_urls(message))


class DataWarning(UserWarning):
    """The data was interpreted, or partly excluded, in a way that can change a result.

    ``args[0]`` is the `dmrun.utils.notices.Notice`, whose ``code`` identifies the condition.
    """
