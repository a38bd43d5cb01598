"""Search spaces and grids of hyperparameters, and the candidates that are drawn from them."""

import difflib
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dmrun.learning.model_selection.trials import Params
from dmrun.utils.exceptions import InputError

# Maps each hyperparameter to a list, or to a distribution: an object with the method ``rvs``.
SpaceTable = dict[str, Any]

DEFAULT_TRIAL_COUNT = 10
DISTRIBUTION_NAMES = ("uniform", "loguniform", "randint")
DISTRIBUTION_HINT = (
    "Write a list of values, or { uniform = [a, b] }, { loguniform = [a, b] } or "
    "{ randint = [a, b] }."
)
NESTED_NAME_SEPARATOR = "__"
# Candidates are hashed into result ids, and the last bits of a sample depend on the platform.
SAMPLE_SIGNIFICANT_DIGITS = 12
# A space is exhausted after this many consecutive duplicates for each table and known candidate.
MAX_DUPLICATE_DRAW_FACTOR = 30
# A key that is this similar to the name of a distribution is not a nested parameter.
MIN_NAME_SIMILARITY = 0.8
_SEED_MODULUS = 2**32
_MAX_INTEGER_BOUND = 2**62


class _Choice(NamedTuple):
    """A list as a distribution, which draws as `ParameterSampler` does in a mixed space.

    For a space of only lists, that sampler's first candidates depend on how many are requested.
    """

    values: Sequence[object]

    def rvs(self, random_state: np.random.RandomState) -> object:
        return self.values[random_state.randint(len(self.values))]


class _RoundedDistribution(NamedTuple):
    """A distribution whose samples are Python numbers, rounded if they are real."""

    distribution: Any

    def rvs(self, random_state: np.random.RandomState) -> object:
        value = self.distribution.rvs(random_state=random_state)
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if isinstance(value, float):
            return float(f"{value:.{SAMPLE_SIGNIFICANT_DIGITS}g}")
        return value


def parse_search_space(table: Mapping[str, Any]) -> SpaceTable:
    """Convert one table of a search space to the form that scikit-learn's samplers take.

    Parameters
    ----------
    table : mapping
        Each value is a list, a single value, a frozen SciPy distribution, a mapping such as
        ``{"uniform": [a, b]}``, or a mapping of the parameters of a nested estimator.

    Returns
    -------
    dict
        A list or a distribution for each parameter. Nested names are joined by ``__``.

    Raises
    ------
    InputError
        If a list is empty, a distribution is invalid, or a parameter occurs twice.
    """
    return _collect_unique(_iterate_entries(table, "", is_grid=False))


def parse_grid(table: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Like `parse_search_space`, without distributions. A mapping without lists is one value."""
    return _collect_unique(_iterate_entries(table, "", is_grid=True))


def expand_grids(grids: Sequence[Mapping[str, list[Any]]]) -> list[Params]:
    """Return the points of all `grids`, in the order of scikit-learn's `ParameterGrid`."""
    from sklearn.model_selection import ParameterGrid

    return list(ParameterGrid(list(grids)))


def sample_candidates(tables: Sequence[SpaceTable], trial_count: int, seed: int) -> list[Params]:
    """Draw distinct candidates, so that a larger `trial_count` only appends to the result.

    Parameters
    ----------
    tables : sequence of dict
        Results of `parse_search_space`. Each draw selects one, with equal probabilities.
    trial_count : int
        The number of candidates. Fewer are returned if the space has fewer.
    seed : int
        The ``random_state`` of scikit-learn's `ParameterSampler`.

    Returns
    -------
    list of dict
    """
    from sklearn.model_selection import ParameterSampler

    if not any(tables):
        return [{}]
    distributions = [
        {
            name: _Choice(values) if isinstance(values, list) else _RoundedDistribution(values)
            for name, values in table.items()
        }
        for table in tables
    ]
    candidate_by_key: dict[str, Params] = {}
    duplicate_count = 0
    for params in ParameterSampler(distributions, sys.maxsize, random_state=seed % _SEED_MODULUS):
        key = json.dumps(params, default=repr)
        duplicate_count = duplicate_count + 1 if key in candidate_by_key else 0
        candidate_by_key.setdefault(key, params)
        max_duplicate_count = MAX_DUPLICATE_DRAW_FACTOR * len(tables) * len(candidate_by_key)
        if len(candidate_by_key) == trial_count or duplicate_count > max_duplicate_count:
            break
    return list(candidate_by_key.values())


def _collect_unique(entries: Iterator[tuple[str, Any]]) -> dict[str, Any]:
    values_by_name = {}
    for name, values in entries:
        if name in values_by_name:
            raise InputError(f"{name} is set twice. Remove one.")
        values_by_name[name] = values
    return values_by_name


def _iterate_entries(
    table: Mapping[str, Any], prefix: str, *, is_grid: bool
) -> Iterator[tuple[str, Any]]:
    """Yield the full name of each parameter in `table`, with its list or distribution."""
    for key, value in table.items():
        name = prefix + key.replace(".", NESTED_NAME_SEPARATOR)
        is_mapping = isinstance(value, Mapping) and bool(value)
        if hasattr(value, "rvs") or (is_mapping and any(map(_resembles_distribution, value))):
            if is_grid:
                raise InputError(f"{name} is a distribution. Move it to search_space.")
            yield name, value if hasattr(value, "rvs") else _build_distribution(name, value)
        elif is_mapping and (not is_grid or _contains_list(value)):
            yield from _iterate_entries(value, name + NESTED_NAME_SEPARATOR, is_grid=is_grid)
        elif not isinstance(value, list):
            yield name, [value]
        elif value:
            yield name, value
        else:
            raise InputError(f"{name} = [] has no values. List at least one.")


def _resembles_distribution(key: object) -> bool:
    return bool(difflib.get_close_matches(str(key), DISTRIBUTION_NAMES, cutoff=MIN_NAME_SIMILARITY))


def _contains_list(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(_contains_list, value.values()))
    return isinstance(value, list)


def _build_distribution(name: str, table: Mapping[str, Any]) -> object:
    """Build the SciPy distribution of parameter `name` from ``{kind: [low, high]}``."""
    from scipy import stats

    if len(table) > 1 or not table.keys() & DISTRIBUTION_NAMES:
        raise InputError(f"{name} = {dict(table)} is not a distribution. {DISTRIBUTION_HINT}")
    [(kind, bounds)] = table.items()
    description = f"{name} = {{ {kind} = {bounds!r} }}"
    bound_types = (int,) if kind == "randint" else (int, float)
    is_pair = isinstance(bounds, list | tuple) and len(bounds) == 2
    if not is_pair or any(type(bound) not in bound_types for bound in bounds):
        noun = "integers" if kind == "randint" else "numbers"
        raise InputError(f"{description}: the bounds must be two {noun}, as [low, high].")
    low, high = bounds
    max_bound = _MAX_INTEGER_BOUND if kind == "randint" else sys.float_info.max / 2
    if not all(abs(bound) < max_bound for bound in bounds):
        raise InputError(f"{description}: the bounds must be finite, and below {max_bound:.1e}.")
    if low >= high:
        raise InputError(f"{description}: low must be less than high, which is exclusive.")
    if kind == "uniform":
        return stats.uniform(low, high - low)
    if kind == "randint":
        return stats.randint(low, high)
    if low <= 0:
        raise InputError(
            f"{description}: the bounds must be positive. They are values, not exponents."
        )
    return stats.loguniform(low, high)
