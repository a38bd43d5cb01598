"""Settings in environment variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment `variables` in this context, and restore their previous values on exit."""
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous_values)


def get_user_cache_directory() -> Path:
    """Return dmrun's directory in ``XDG_CACHE_HOME``, which defaults to ``~/.cache``."""
    # Unlike Path.expanduser, os.path.expanduser does not raise if the user has no home directory.
    cache_root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(cache_root, "dmrun")
