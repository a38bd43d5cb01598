"""One-to-one matching of the columns of new rows to those of the training table."""

from collections import defaultdict

from dmrun.datasets.dataset import InputSchema
from dmrun.datasets.parsing.target import is_target_name
from dmrun.datasets.table import RawTable
from dmrun.utils.errors import format_count, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import format_option


def find_feature_indices(table: RawTable, input_schema: InputSchema) -> list[int]:
    """Locate the source columns of the training features in a new table.

    Parameters
    ----------
    table : RawTable
        The new rows.
    input_schema : InputSchema
        The schema of the training table.

    Returns
    -------
    list of int
        The column index of each feature of ``input_schema.source_schema``: by name if both tables
        have a header, and otherwise by position.
    """
    input_schema = input_schema.source_schema
    features, layout = input_schema
    index_by_name = _match_column_names(table, input_schema) if table.has_header else {}
    missing_names = [feature.name for feature in features if feature.name not in index_by_name]
    named_indices = [] if missing_names else [index_by_name[feature.name] for feature in features]
    if table.has_header and layout.has_header:
        if missing_names:
            raise InputError(
                f"the training column {format_list(map(repr, missing_names))} is missing. Add it, "
                f"or exclude it from training with {format_option('ignore')}.{table.source_hint}"
            )
        return named_indices

    # The training names were generated, so the same names in a header can be a coincidence.
    positional_indices = _match_by_position(table, input_schema)
    if positional_indices is None and missing_names:
        raise InputError(
            f"cannot match {format_count(len(_get_data_column_indices(table)), 'column')} to the "
            f"{format_count(len(features), 'training feature')} by position. Add the same header "
            "to both tables."
        )
    if positional_indices and named_indices and positional_indices != named_indices:
        raise InputError(
            f"the columns {format_list(map(repr, table.column_names))} are ambiguous: the training "
            "table had no header, and its generated names are in another order. Put the columns "
            "in the training order, and remove the header or use the same one in both tables."
        )
    return positional_indices or named_indices


def find_target_index(table: RawTable, input_schema: InputSchema) -> int | None:
    """Return the index in `table` of the target of `input_schema`, or None if it is absent."""
    layout = input_schema.source_layout
    if table.is_sparse:
        return table.declared_target_index
    if table.has_header:
        target_name = layout.column_names[layout.target_index]
        target_index = _match_column_names(table, input_schema).get(target_name)
        if target_index is not None or layout.has_header:
            return target_index
    data_indices = _get_data_column_indices(table)
    if len(data_indices) != len(layout.column_names):
        return None
    for column_index, name in enumerate(table.column_names):
        if is_target_name(name):
            return column_index
    # LIBSVM always stores the target first, so its position does not apply to other formats.
    return None if layout.is_sparse else data_indices[layout.target_index]


def get_feature_offsets(input_schema: InputSchema) -> list[int]:
    """Return the index that each feature has in the training table without its target column."""
    layout = input_schema.source_layout
    return [index - (index > layout.target_index) for index in layout.feature_indices]


def _match_column_names(table: RawTable, input_schema: InputSchema) -> dict[str, int]:
    """Return the index in `table` of each training name, or else of its only variant."""
    training_names = {feature.source_name for feature in input_schema.features}
    training_names.update(input_schema.source_layout.column_names)
    index_by_name = {}
    unmatched_indices = defaultdict(list)
    for index, name in enumerate(table.column_names):
        if name in training_names:
            index_by_name[name] = index
        else:
            unmatched_indices[_fold_name(name)].append(index)
    unmatched_names = defaultdict(list)
    for name in training_names - index_by_name.keys():
        unmatched_names[_fold_name(name)].append(name)
    for key, names in unmatched_names.items():
        if len(names) == len(unmatched_indices[key]) == 1:
            index_by_name[names[0]] = unmatched_indices[key][0]
    return index_by_name


def _fold_name(name: str) -> str:
    """Return a key that is equal for ``Signed Up`` and ``signed_up``."""
    return name.casefold().replace(" ", "_")


def _match_by_position(table: RawTable, input_schema: InputSchema) -> list[int] | None:
    """Match a `table` of only the features, or of all training columns with any target."""
    features, layout = input_schema
    data_indices = _get_data_column_indices(table)
    if len(data_indices) == len(features):
        return data_indices
    if len(data_indices) == len(layout.column_names):
        target_index = find_target_index(table, input_schema)
        data_indices = [index for index in data_indices if index != target_index]
    if len(data_indices) == len(layout.column_names) - 1:
        return [data_indices[offset] for offset in get_feature_offsets(input_schema)]
    return None


def _get_data_column_indices(table: RawTable) -> list[int]:
    """Return the indices of the columns of `table` that are not from a pandas index."""
    column_indices = range(len(table.column_names))
    return [index for index in column_indices if index not in table.pandas_index_columns]
