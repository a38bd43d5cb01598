"""The table ``[classifier.NAME]``."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dmrun.runner.sweep.tables.base import wrap_in_list
from dmrun.runner.sweep.tables.execution import ExecutionSpec

MAX_TRIAL_COUNT = 10_000

TableList = Annotated[list[dict[str, Any]], BeforeValidator(wrap_in_list)]


class ClassifierPluginSpec(ExecutionSpec):
    """The table ``[classifier.NAME]``."""

    import_path: str | None = Field(None, alias="import")
    base_classifier: str | None = None
    settings: dict[str, Any] = {}
    grid: TableList = []
    search_space: TableList = []
    n_trials: Annotated[int, Field(ge=1, le=MAX_TRIAL_COUNT)] | None = None
    raw: bool = False

    @property
    def has_only_execution_keys(self) -> bool:
        """Whether the table only says how to run a classifier, and does not define one."""
        return self.model_fields_set <= ExecutionSpec.model_fields.keys()
