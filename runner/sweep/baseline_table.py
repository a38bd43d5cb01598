"""Reading of a ``[baseline.NAME]`` table, long or wide, into one row for each score."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dmrun.datasets.option_types import TableLike
from dmrun.datasets.parsing.missing_values import MISSING_NUMBER_TOKENS, factorize_cells
from dmrun.datasets.parsing.numbers import is_number_or_date
from dmrun.datasets.parsing.type_inference import parse_column
from dmrun.datasets.readers.format_detection import read_table
from dmrun.datasets.readers.in_memory import read_in_memory_table
from dmrun.datasets.table import RawTable
from dmrun.runner.sweep.score_names import SCORE_SCALES
from dmrun.runner.sweep.tables.analysis import BaselineSpec
from dmrun.utils.errors import build_unknown_name_error, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.progress import Progress

SPLIT_ROLES = ("repeat", "fold", "split")
TIME_ROLES = ("fit_seconds", "predict_seconds")
TEXT_ROLES = ("dataset", "classifier", "metric")
COLUMN_ROLES = (*TEXT_ROLES, "score", *SPLIT_ROLES, *TIME_ROLES)
# A role's column is named after it by default, or else has one of these names.
_OTHER_DEFAULT_NAMES = {"classifier": ("method", "model", "algorithm"), "score": ("value",)}


def read_baseline_table(
    source: Path | TableLike, baseline: BaselineSpec, progress: Progress
) -> pd.DataFrame:
    """Read the scores that a ``[baseline.NAME]`` selects.

    Parameters
    ----------
    source : Path or table
        A file in any readable format, or an in-memory table.
    baseline : BaselineSpec
        Its keys.
    progress : Progress
        Receives the reader's notices, such as those about skipped rows.

    Returns
    -------
    DataFrame
        The columns ``dataset``, ``classifier``, ``score`` and ``row_number``, and any other of
        `COLUMN_ROLES` that the table or `baseline` defines. Empty scores are omitted, and
        percentages are converted to fractions.
    """
    if isinstance(source, Path):
        table = read_table(source, [baseline.columns.get("dataset", "dataset")])
        source_name = source.name
    else:
        table = read_in_memory_table(source)
        source_name = "baseline"
    for notice in table.notices:
        progress.report_notice(notice.add_source(source_name))
    index_by_role = _find_role_columns(table, baseline)
    row_mask = _select_rows(table, baseline)
    key_columns = pd.DataFrame(
        {
            role: _get_texts(table, index) if role in TEXT_ROLES else _parse_numbers(table, index)
            for role, index in index_by_role.items()
            if role != "score"
        }
    )
    key_columns["row_number"] = [table.get_row_number(index) for index in range(table.row_count)]

    frames = []
    for index, constants in _list_score_columns(table, index_by_role, baseline).items():
        scores = _parse_numbers(table, index, is_percent=baseline.percent)
        frames.append(key_columns.assign(score=scores, **constants)[row_mask])
    scores = pd.concat(frames, ignore_index=True).dropna(subset="score")
    names = {*scores.dataset, *scores.classifier}
    if unknown_names := set(baseline.exclude) - names:
        kind = "classifier or dataset in `exclude`:"
        raise build_unknown_name_error(kind, min(unknown_names), sorted(names))
    scores = scores[~scores[["dataset", "classifier"]].isin(baseline.exclude).any(axis=1)]
    if scores.empty:
        raise InputError("the selected rows have no scores.")
    if baseline.metric is not None:
        scores["metric"] = baseline.metric
    for role in scores.columns.intersection([*TEXT_ROLES, *SPLIT_ROLES]):
        empty_mask = scores[role].isna() | (scores[role] == "")
        if empty_mask.any():
            raise InputError(f"row {scores.row_number[empty_mask].min()} has no {role}.")
    return scores.assign(classifier=scores.classifier + baseline.suffix)


def _find_role_columns(table: RawTable, baseline: BaselineSpec) -> dict[str, int]:
    """Return the index of the column for each of `COLUMN_ROLES` that `table` has."""
    index_by_role = {}
    for role, column_name in baseline.columns.items():
        if role not in COLUMN_ROLES:
            raise build_unknown_name_error("key of `columns`", role, COLUMN_ROLES)
        index_by_role[role] = table.get_column_index(column_name)
    for role in COLUMN_ROLES:
        for name in filter(table.has_column, (role, *_OTHER_DEFAULT_NAMES.get(role, ()))):
            if table.get_column_index(name) not in index_by_role.values():
                index_by_role.setdefault(role, table.get_column_index(name))
    if not index_by_role.keys() & {"dataset", "classifier"}:
        raise InputError(
            f"none of the columns {format_list(map(repr, table.column_names))} is named 'dataset'. "
            'Set columns = { dataset = "NAME" }.'
        )
    return index_by_role


def _list_score_columns(
    table: RawTable, index_by_role: dict[str, int], baseline: BaselineSpec
) -> dict[int, dict[str, str]]:
    """Map the index of each column of scores to the role that its name fills, if any."""
    used_indices = {*index_by_role.values(), *map(table.get_column_index, baseline.where)}
    other_names = {
        index: name
        for index, name in enumerate(table.column_names)
        if index not in used_indices and index not in table.pandas_index_columns and name
    }
    missing_roles = [role for role in ("dataset", "classifier") if role not in index_by_role]
    if missing_roles and other_names and "score" not in index_by_role:
        return {index: {missing_roles[0]: name} for index, name in other_names.items()}
    if missing_roles:
        raise InputError(
            f"no column is named {missing_roles[0]!r}. Set "
            f'columns = {{ {missing_roles[0]} = "NAME" }}.'
        )

    if "score" in index_by_role:
        indices = [index_by_role["score"]]
    else:
        indices = [index for index, name in other_names.items() if name.casefold() in SCORE_SCALES]
    if not indices:
        raise InputError(
            f"none of the columns {format_list(map(repr, other_names.values()))} is named 'score' "
            'or after a metric. Set columns = { score = "NAME" }.'
        )
    name_by_index = {index: table.column_names[index].casefold() for index in indices}
    if baseline.metric is not None and len(indices) > 1:
        raise InputError(
            f"`metric` requires one column of scores, but got {format_list(name_by_index.values())}"
            '. Set columns = { score = "NAME" }.'
        )
    return {
        index: {"metric": name} if name in SCORE_SCALES and "metric" not in index_by_role else {}
        for index, name in name_by_index.items()
    }


def _select_rows(table: RawTable, baseline: BaselineSpec) -> np.ndarray:
    """Return the mask of the rows that satisfy every condition of ``where``."""
    row_mask = np.ones(table.row_count, bool)
    for column_name, values in baseline.where.items():
        texts = _get_texts(table, table.get_column_index(column_name))
        numbers = pd.to_numeric(texts, errors="coerce")
        column_mask = np.zeros(table.row_count, bool)
        for value in values:
            if isinstance(value, str | bool):
                value_mask = texts.str.casefold() == str(value).casefold()
            else:
                value_mask = numbers == value
            if not value_mask.any():
                raise build_unknown_name_error(
                    f"value of {column_name!r} in `where`:", str(value), texts.unique()
                )
            column_mask |= value_mask.to_numpy()
        row_mask &= column_mask
    return row_mask


def _get_texts(table: RawTable, column_index: int) -> pd.Series:
    texts, text_indices = factorize_cells(table.get_column(column_index))
    return pd.Series(np.array(texts, object)[text_indices], dtype=str)


def _parse_numbers(table: RawTable, column_index: int, *, is_percent: bool = False) -> np.ndarray:
    """Parse a numeric column, in which a cell may be empty or a dash."""
    name = table.column_names[column_index]
    column = parse_column(replace(table, is_typed=False), column_index, detect_sentinels=False)
    texts = _get_texts(table, column_index)
    missing_mask = texts.str.casefold().isin([*MISSING_NUMBER_TOKENS, "\u2013"]).to_numpy()
    if missing_mask.all():
        return np.full(table.row_count, np.nan)
    if column.feature.kind == "number":
        invalid_mask = np.isnan(column.values) & ~missing_mask
    else:
        invalid_mask = ~texts.map(is_number_or_date).to_numpy(bool) & ~missing_mask
    if column.feature.kind != "number" or invalid_mask.any():
        row_index = invalid_mask.argmax()
        raise InputError(
            f"column {name!r} contains {texts[row_index]!r} in row "
            f"{table.get_row_number(row_index)}. Use one number in each cell, or leave it empty."
        )
    if is_percent or column.feature.column_format.unit == "%":
        return column.values / 100
    return column.values
