"""The tables that analyse the results of a sweep."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from dmrun.runner.sweep.tables.base import BaseSpec, MetricOrAlias, NameList, wrap_in_list

CellValues = Annotated[
    list[str | bool | int | float], BeforeValidator(wrap_in_list), Field(min_length=1)
]


class FigureSpec(BaseSpec):
    """The table ``[figure.NAME]``."""

    title: str
    sql: str
    kind: Literal["lines", "bars", "scatter", "table", "data"] = "lines"
    caption: str = ""
    x: str | None = None
    y: str | None = None
    by: str | None = None
    panel: str | None = None


class HypothesisSpec(BaseSpec):
    """The table ``[finding.NAME]``."""

    claim: str
    section: str = ""
    effect_of: str = ""
    figure: str | None = None
    sql: str


class PairedTestSpec(BaseSpec):
    """The table ``[test.NAME]``."""

    against: str
    experiments: NameList = []
    metric: MetricOrAlias | None = None


class BaselineSpec(BaseSpec):
    """The table ``[baseline.NAME]``."""

    path: str
    columns: dict[str, str] = {}
    where: dict[str, CellValues] = {}
    exclude: NameList = []
    metric: str | None = None
    percent: bool = False
    suffix: str = ""
    first_index: Literal[0, 1] | None = None


class LeaderboardSpec(BaseSpec):
    """The table ``[leaderboard]``."""

    reference: str | None = None
    experiments: NameList = []
