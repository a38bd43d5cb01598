import inspect
import math

import numpy as np
import pytest
from sklearn.model_selection import KFold

import dmrun
from dmrun.cli import options as cli_options
from dmrun.commands.common.arguments import parse_shared_options
from dmrun.datasets.option_types import ColumnOptions
from dmrun.learning.options import EvaluationOptions
from dmrun.utils.option_names import Interface, use_interface


def test_defaults_equal_those_of_option_objects():
    assert parse_shared_options() == (ColumnOptions(), EvaluationOptions())


def test_unknown_option_raises_type_error():
    with pytest.raises(TypeError, match="stratifi"):
        parse_shared_options(stratifi=True)


def test_command_line_declares_every_shared_option():
    declared_names = {
        value.name for value in vars(cli_options).values() if isinstance(value, inspect.Parameter)
    }
    assert declared_names == set(inspect.signature(parse_shared_options).parameters)


@pytest.mark.parametrize(
    ("keys", "expected"), [("age", ("age",)), (2, (2,)), (["age", 2], ("age", 2)), (None, ())]
)
def test_column_keys_are_normalized_to_tuple(keys, expected):
    column_options, _ = parse_shared_options(ignore=keys, keep=keys, category=keys)
    assert column_options == ColumnOptions(ignore=expected, keep=expected, category=expected)


@pytest.mark.parametrize(
    ("folds", "fold_count", "has_splitter"),
    [(3, 3, False), ("3", 3, False), (None, None, False), (KFold(3), None, True)],
)
def test_folds_is_parsed_as_count_or_splitter(folds, fold_count, has_splitter):
    column_options, evaluation_options = parse_shared_options(folds=folds)
    assert evaluation_options.folds == fold_count
    assert (column_options.splitter is not None) == has_splitter


@pytest.mark.parametrize("time_limit", [0, -1, math.nan])
@pytest.mark.parametrize(
    ("interface", "option_text"),
    [(Interface.PYTHON, "`time_limit`"), (Interface.COMMAND_LINE, "--time-limit")],
)
def test_invalid_time_limit_error_uses_spelling_of_interface(time_limit, interface, option_text):
    error_pattern = f"^{option_text} .*{time_limit}"
    with use_interface(interface), pytest.raises(dmrun.InputError, match=error_pattern):
        parse_shared_options(time_limit=time_limit)


def test_numpy_integer_seed_equals_python_integer():
    _, options = parse_shared_options(seed=np.int64(3))
    assert type(options.seed) is int
    assert options.seed == 3


@pytest.mark.parametrize("create_generator", [np.random.RandomState, np.random.default_rng])
def test_seed_is_drawn_from_generator(create_generator):
    seeds = [parse_shared_options(seed=create_generator(state))[1].seed for state in (1, 1, 2)]
    assert seeds[0] == seeds[1] != seeds[2]


@pytest.mark.parametrize("seed", [1.5, "3"])
def test_invalid_seed_is_rejected(seed):
    with pytest.raises(dmrun.InputError, match="seed"):
        parse_shared_options(seed=seed)
