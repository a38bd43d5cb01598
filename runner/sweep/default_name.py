"""Protection of a stored sweep from a dict without a ``name`` that has the same default name."""

import pyarrow as pa
import pyarrow.compute as pc

from dmrun.utils.errors import format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress


def check_default_name(
    name: str, stored_table: pa.Table, plan_table: pa.Table, progress: Progress
) -> None:
    """Warn if an unnamed sweep would hide results of the stored one, and reject another study.

    Parameters
    ----------
    name : str
        The default name, which the stored sweep also has.
    stored_table, plan_table : pyarrow.Table
        The stored and the new output of `SweepPlan.to_table`.
    progress : Progress
        Receives the warning.

    Raises
    ------
    InputError
        If the two plans have no dataset name, or no classifier or measure name, in common.
    """
    hidden_names: list[str] = []
    for entry, name_column, id_column, noun in (
        ("dataset", "source", "dataset_id", "datasets"),
        ("unit", "name", "unit_id", "classifiers and measures"),
    ):
        columns = ["experiment", name_column, id_column]
        is_selected = (pc.field("entry") == entry) & ~pc.field("kind").isin(["hardness"])
        old_rows = stored_table.filter(is_selected).select(columns)
        new_rows = plan_table.filter(is_selected).select(columns)
        if not old_rows.join(new_rows, name_column, join_type="left semi").num_rows:
            raise InputError(
                f"the store already has a sweep named {name!r}, with other {noun}. To keep both, "
                f"set spec['name'] to another name. To replace it, set spec['name'] = {name!r}."
            )
        hidden_rows = old_rows.join(new_rows, columns, join_type="left anti")
        hidden_names += sorted(hidden_rows[name_column].unique().to_pylist())
    if hidden_names:
        message = (
            f"this unnamed sweep replaces the stored sweep {name!r}, so the views no longer show "
            f"the earlier results of {format_list(hidden_names)}. To keep both, give each a "
            "spec['name'], and run them again"
        )
        progress.report_notice(
            Notice.warning(NoticeCode.SWEEP_FILE_CHANGED, message, sweep_name=name)
        )
