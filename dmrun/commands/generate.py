"""``dmrun generate``: generate one synthetic dataset."""

import tomllib
from typing import Any

import numpy as np
import pyarrow as pa

from dmrun.datasets.table import generate_column_names
from dmrun.runner.jobs.generator_spec import build_generator_spec
from dmrun.utils.exceptions import InputError


def parse_parameters(assignments: list[str]) -> dict[str, Any]:
    """Parse generator parameters from the command line.

    Parameters
    ----------
    assignments : list of str
        ``NAME=VALUE`` strings. Values use TOML syntax, except that strings need no quotes.

    Returns
    -------
    dict
        The values by name, with hyphens in names replaced by underscores.
    """
    params = {}
    for assignment in assignments:
        name, separator, value_text = assignment.partition("=")
        if not separator:
            raise InputError(
                f"expected a parameter as NAME=VALUE, such as sd=0.5, but got {assignment!r}."
            )
        params[name.replace("-", "_")] = _parse_value(value_text)
    return params


def _parse_value(text: str) -> Any:
    try:
        # TOML's booleans are lower case, and Python's `True` should also be accepted.
        return tomllib.loads(f"value = {text.lower()}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def generate_arrays(
    generator_name: str, params: dict[str, Any], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Generate a dataset with shuffled rows, so that any slice of it is a random sample.

    Parameters
    ----------
    generator_name : str
        A built-in generator.
    params : dict
        The generator's parameters.
    seed : int
        The seed for the data and for the row order.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,)
    """
    X, y = build_generator_spec(generator_name, params).generate_data(seed)
    row_order = np.random.default_rng(seed).permutation(len(y))
    return X[row_order], y[row_order]


def generate_table(generator_name: str, params: dict[str, Any], seed: int) -> pa.Table:
    """Return the output of `generate_arrays` as a table whose last column is ``class``."""
    X, y = generate_arrays(generator_name, params, seed)
    return pa.table([*X.T, y], names=[*generate_column_names(X.shape[1]), "class"])
