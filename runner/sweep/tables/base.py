"""The base classes and value types that the tables of a sweep file share."""

from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
)

from dmrun.learning.options import (
    MetricName,
    resolve_metric_alias,
)

MAX_TIME_LIMIT_SECONDS = 1e9


def wrap_in_list(value: object) -> list[Any]:
    """Return `value` if it is a list, and otherwise a list that contains only `value`."""
    return value if isinstance(value, list) else [value]


NameList = Annotated[list[str], BeforeValidator(wrap_in_list)]
ColumnList = Annotated[list[str | int], BeforeValidator(wrap_in_list)]
MetricOrAlias = Annotated[MetricName, BeforeValidator(resolve_metric_alias)]
TimeLimit = Annotated[float, Field(gt=0, le=MAX_TIME_LIMIT_SECONDS)]
ParameterGrid = dict[str, Annotated[list[Any], BeforeValidator(wrap_in_list), Field(min_length=1)]]


class BaseSpec(BaseModel):
    """Base class of the tables in a sweep file, which reject unknown keys and type coercion."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def merge_tables(cls, defaults: "BaseSpec", overrides: "BaseSpec") -> Self:
        """Build a table from the keys that `overrides` sets, and the other keys of `defaults`."""
        values = {
            key: getattr(overrides if key in overrides.model_fields_set else defaults, key)
            for key in cls.model_fields
        }
        return cls.model_construct(**values)


class PluginSpec(BaseSpec):
    """The declaration of a custom measure, generator, transform or splitter."""

    import_path: str = Field(alias="import")
    settings: dict[str, Any] = {}
