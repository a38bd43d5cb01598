"""Parsing of search spaces, and the candidates that are drawn from them."""

import tomllib

import pytest
from scipy import stats
from sklearn.model_selection import ParameterGrid, ParameterSampler

from dmrun.learning.model_selection.search_space import (
    parse_grid,
    parse_search_space,
    sample_candidates,
)
from dmrun.utils.exceptions import InputError

SPACES = {
    "mixed": [{"C": {"loguniform": [0.01, 100]}, "kernel": ["rbf", "poly"]}],
    "lists": [{"a": [1, 2, 3, 4, 5], "b": list("uvwxyz")}],
    "integers": [{"a": {"randint": [0, 40]}}],
    "tables": [{"a": [1, 2]}, {"b": {"uniform": [0, 1]}}],
    "huge": [{f"p{index}": list(range(10)) for index in range(30)}],
}


def draw_candidates(tables, trial_count, seed=0):
    return sample_candidates(list(map(parse_search_space, tables)), trial_count, seed)


@pytest.mark.parametrize("tables", SPACES.values(), ids=SPACES)
def test_larger_trial_count_appends_distinct_candidates(tables):
    candidates = draw_candidates(tables, 25)
    assert len(set(map(repr, candidates))) == 25
    assert all(draw_candidates(tables, count) == candidates[:count] for count in (1, 7, 24))
    assert draw_candidates(tables, 25, seed=1) != candidates


def test_candidates_equal_those_of_parameter_sampler():
    space = {"a": stats.loguniform(0.1, 10), "b": stats.uniform(2, 3), "c": stats.randint(1, 4)}
    space["d"] = [True, False]
    table = {"a": {"loguniform": [0.1, 10]}, "b": {"uniform": [2, 5]}, "c": {"randint": [1, 4]}}
    expected = [pytest.approx(params) for params in ParameterSampler(space, 20, random_state=3)]
    assert draw_candidates([space | table], 20, seed=3) == expected
    assert draw_candidates([space], 20, seed=3) == expected


def test_trial_count_above_size_of_space_returns_every_point():
    candidates = draw_candidates([{"a": [1, 2, 2], "b": {"randint": [0, 3]}}, {"c": 1}], 1000)
    expected = ParameterGrid([{"a": [1, 2], "b": [0, 1, 2]}, {"c": [1]}])
    assert sorted(map(repr, candidates)) == sorted(map(repr, expected))


@pytest.mark.parametrize("parse", [parse_grid, parse_search_space])
@pytest.mark.parametrize("key", ["svc__C", "svc.C", '"svc.C"'])
def test_nested_names_are_joined_by_double_underscore(parse, key):
    assert parse(tomllib.loads(f"{key} = [1, 2]")) == {"svc__C": [1, 2]}


def test_grid_keeps_table_without_lists_as_one_value():
    assert parse_grid({"class_weight": {"0": 1, "1": 5}}) == {"class_weight": [{"0": 1, "1": 5}]}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], "no values"),
        ({"uniform": [1]}, "two numbers"),
        ({"uniform": [1, "2"]}, "two numbers"),
        ({"uniform": [0, float("inf")]}, "finite"),
        ({"uniform": [2, 1]}, "less than high"),
        ({"randint": [1, 2.5]}, "two integers"),
        ({"loguniform": [-3, 3]}, "not exponents"),
        ({"log_uniform": [1, 3]}, "not a distribution"),
        ({"uniform": [1, 3], "log": True}, "not a distribution"),
    ],
)
def test_invalid_value_is_rejected_with_its_name(value, message):
    with pytest.raises(InputError, match=f"^alpha.*{message}"):
        parse_search_space({"alpha": value})
