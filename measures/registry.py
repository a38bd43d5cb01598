"""The registry of measures, with the metadata for scheduling them and for the reference page."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypedDict

from dmrun.measures.context import MAX_CLASS_PAIR_COUNT, MeasureContext
from dmrun.measures.results import MeasureResult, UndefinedMeasureError

# The source of each group's measures.
MEASURE_GROUPS = {
    "thesis": "van der Walt, Data measures that characterise classification problems (2008)",
    "review": "Sotoca, Sánchez and Mollineda, A review of data complexity measures",
    "lorena": "Lorena et al., How complex is your classification problem? (2019)",
    "landmarks": "the errors of fast, untuned classifiers (thesis 1.3.1)",
    "extra": "dmrun; additional meta-features for `dmrun predict`",
    "signs": "dmrun; fast indicators of the properties that `dmrun explain` tests",
    "contrasts": "dmrun; the loss reduction from modelling each of those properties",
}
# Like a group name, each of these selects several measures.
_RESERVED_NAMES = ("all", "properties")

# Row limits, above which a measure uses a stratified sample.
MAX_NEIGHBOUR_MEASURE_ROW_COUNT = 100_000
MAX_EXPENSIVE_MEASURE_ROW_COUNT = 10_000

MeasureFunction = Callable[[MeasureContext], float | MeasureResult]
HarderDirection = Literal["higher", "lower"]
VariationSource = Literal["ties", "seed"]

_SUPERSCRIPT_BY_EXPONENT = {1: "", 2: "²", 3: "³"}


class TimeComplexity(NamedTuple):
    """The exponents of the row count N, column count d and class count C in the running time."""

    row_exponent: int = 1
    column_exponent: int = 1
    class_exponent: int = 0

    def __str__(self) -> str:
        factors = [
            symbol + _SUPERSCRIPT_BY_EXPONENT[exponent]
            for symbol, exponent in zip("NdC", self)
            if exponent
        ]
        return " ".join(factors) or "1"


CONSTANT_TIME = TimeComplexity(row_exponent=0, column_exponent=0)
LINEAR_TIME = TimeComplexity()


class MeasureOptions(TypedDict, total=False):
    """Keyword arguments of `register_measure` that measures with one computation have in common."""

    cost: TimeComplexity
    depends_on: VariationSource
    uses_folds: bool
    max_rows: int


@dataclass(frozen=True, kw_only=True)
class Measure:
    """A registered measure. Call it on a `MeasureContext` to get a `MeasureResult`.

    Attributes
    ----------
    name : str
        The name of `function`, and the key in `MEASURES`.
    function : callable
        Computes the value. Its docstring is the `formula`.
    description : str
        A short noun phrase for tables and lists.
    symbols : tuple of str
        Aliases from the literature, such as ``"review.F2"``.
    groups : tuple of str
        Keys of `MEASURE_GROUPS`.
    value_range : str
        The possible values, for the reference page.
    harder_direction : {"higher", "lower"} or None
        Which values indicate a harder problem; None if neither does.
    cost : TimeComplexity
        The asymptotic running time.
    depends_on : {"ties", "seed"} or None
        ``"ties"`` if row or column order can change the value when there are ties. ``"seed"`` if
        the measure draws folds or points.
    uses_folds : bool
        Whether row groups and time order affect the value.
    max_rows : int or None
        The row limit, above which a stratified sample is used.
    version : int
        A component of result ids.
    """

    name: str
    function: MeasureFunction
    description: str
    symbols: tuple[str, ...]
    groups: tuple[str, ...]
    value_range: str
    harder_direction: HarderDirection | None
    cost: TimeComplexity
    depends_on: VariationSource | None
    uses_folds: bool
    max_rows: int | None
    version: int

    @property
    def formula(self) -> str:
        """The docstring of `function`, on one line."""
        return " ".join((inspect.getdoc(self.function) or "").split())

    @property
    def is_pairwise(self) -> bool:
        """Whether the running time is at least quadratic in the row count."""
        return self.cost.row_exponent > 1

    @property
    def uses_feature_values(self) -> bool:
        """False for a measure that only counts rows, columns or classes."""
        return self.cost.column_exponent > 0 or self.is_pairwise

    def __call__(self, context: MeasureContext) -> MeasureResult:
        """Compute the measure, on a stratified sample if `context` exceeds `max_rows`.

        Parameters
        ----------
        context : MeasureContext
            The dataset.

        Returns
        -------
        MeasureResult
            Its ``note`` reports any sampling, or why the value is undefined.

        Raises
        ------
        ArithmeticError
            If the value is NaN or infinite.
        """
        sampled_context = context.subsample_rows(self.max_rows)
        try:
            result = self.function(sampled_context)
        except UndefinedMeasureError as error:
            return MeasureResult(None, note=str(error))
        if not isinstance(result, MeasureResult):
            result = MeasureResult(float(result))
        if result.value is not None and not math.isfinite(result.value):
            raise ArithmeticError(f"{self.name} returned the non-finite value {result.value}")

        notes = [result.note]
        if sampled_context is not context:
            notes.append(f"on a stratified sample of {sampled_context.row_count:,} rows")
        if "pair" in result.details and math.comb(context.class_count, 2) > MAX_CLASS_PAIR_COUNT:
            notes.append(f"on a sample of {MAX_CLASS_PAIR_COUNT:,} class pairs")
        return replace(result, note="; ".join(filter(None, notes)) or None)


MEASURES: dict[str, Measure] = {}


def register_measure(
    symbols: str,
    description: str,
    *,
    value_range: str = "0 to 1",
    harder_direction: HarderDirection | None = "higher",
    cost: TimeComplexity = LINEAR_TIME,
    depends_on: VariationSource | None = None,
    uses_folds: bool | None = None,
    max_rows: int | None = None,
    version: int = 1,
) -> Callable[[MeasureFunction], MeasureFunction]:
    """Create a decorator that adds a function to `MEASURES` under the function's name.

    The function's docstring is its formula on the reference page.

    Parameters
    ----------
    symbols : str
        The measure's groups, separated by spaces, each with its published symbol if it has one:
        ``"review.F2 lorena.F2"`` or ``"landmarks"``.
    description, value_range, harder_direction, cost, depends_on, max_rows
        See `Measure`.
    uses_folds : bool, optional
        See `Measure`. By default, true if `depends_on` is ``"seed"``.
    version : int, default=1
        Increment it when the measure's values change.

    Returns
    -------
    callable
        The decorator, which returns the function unchanged. It raises `ValueError` if a group is
        unknown, or if the name or a symbol is already in use, ignoring case.
    """

    def register_function(function: MeasureFunction) -> MeasureFunction:
        measure = Measure(
            name=function.__name__,
            function=function,
            description=description,
            symbols=tuple(symbol for symbol in symbols.split() if "." in symbol),
            groups=tuple(symbol.split(".")[0] for symbol in symbols.split()),
            value_range=value_range,
            harder_direction=harder_direction,
            cost=cost,
            depends_on=depends_on,
            uses_folds=depends_on == "seed" if uses_folds is None else uses_folds,
            max_rows=max_rows,
            version=version,
        )
        _validate_registration(measure)
        MEASURES[measure.name] = measure
        return function

    return register_function


def _validate_registration(measure: Measure) -> None:
    """Raise `ValueError` unless the name and each symbol of `measure` would select it alone."""
    prefix = f"cannot register the measure {measure.name!r}"
    for group in measure.groups:
        if group not in MEASURE_GROUPS:
            raise ValueError(
                f"{prefix}: unknown group {group!r}. Choose from: {', '.join(MEASURE_GROUPS)}."
            )
    # Users select measures case-insensitively.
    if measure.name.lower() in (*MEASURE_GROUPS, *_RESERVED_NAMES):
        raise ValueError(f"{prefix}: that is the name of a group. Rename the function.")
    aliases = {alias.lower() for alias in (measure.name, *measure.symbols)}
    for registered_measure in MEASURES.values():
        for alias in (registered_measure.name, *registered_measure.symbols):
            if alias.lower() in aliases:
                raise ValueError(
                    f"{prefix}: {alias!r} is already registered by "
                    f"{registered_measure.function.__module__}.{registered_measure.name}. "
                    "Use a unique name and unique symbols."
                )
