"""The table ``[meta]``."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from dmrun.runner.sweep.tables.base import BaseSpec, NameList, PluginSpec


class MetaEstimatorSpec(PluginSpec):
    """The key ``estimator``. Planning sets `plugin_id`, so editing its code changes the plan."""

    plugin_id: str = ""


def _wrap_in_table(value: object) -> object:
    return value if isinstance(value, dict | PluginSpec) else {"import": value}


class MetaLearningSpec(BaseSpec):
    """The table ``[meta]``."""

    train: NameList = []
    test: str
    measures: NameList | None = None
    error: Literal["error", "best_cv_error", "balanced_error", "auc"] | None = None
    compare: dict[str, NameList] = {}
    estimator: Annotated[MetaEstimatorSpec, BeforeValidator(_wrap_in_table)] | None = None
