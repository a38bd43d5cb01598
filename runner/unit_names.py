"""Expansion of the measure and classifier names, groups and symbols that a user selects."""

from collections.abc import Iterable

from dmrun.diagnostics import PROPERTIES
from dmrun.learning.classifiers import CLASSIFIERS, list_base_classifiers
from dmrun.measures import MEASURE_GROUPS, MEASURES
from dmrun.utils.errors import build_unknown_name_error
from dmrun.utils.exceptions import InputError

THESIS_CLASSIFIERS = ("nb", "gauss", "gmm_diag", "gmm_full", "knn", "tree", "svm", "mlp")
# Maps the measure name of each property to its property name. The suffix "_gain" resolves name
# collisions: `correlation` is both a property and a measure of the thesis.
PROPERTY_MEASURES = {f"{name}_gain" if name in MEASURES else name: name for name in PROPERTIES}


def parse_name_list(names: str | Iterable[str]) -> list[str]:
    """Split comma-separated names into a flat list.

    Parameters
    ----------
    names : str or iterable of str
        ``"a,b"``, ``["a", "b"]`` and ``["a,b"]`` are equivalent.

    Returns
    -------
    list of str
        The non-empty names, without surrounding whitespace.
    """
    entries = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    parsed_names: list[str] = []
    for entry in entries:
        if not isinstance(entry, str):
            raise InputError(
                f"expected a name, but got {entry!r}. To use custom code, declare it in a sweep "
                "file."
            )
        parsed_names += [name.strip() for name in entry.split(",") if name.strip()]
    return parsed_names


def select_measures(names: str | Iterable[str], plugin_names: Iterable[str] = ()) -> list[str]:
    """Expand a selection of measures.

    Parameters
    ----------
    names : str or iterable of str
        Measure names, group names and symbols such as ``review.N1``, in any letter case. The group
        ``all`` excludes the properties.
    plugin_names : iterable of str, default=()
        The names of the custom measures.

    Returns
    -------
    list of str
        The distinct measure names, in the order of selection.
    """
    expansions = _build_measure_expansions(plugin_names)
    lowercase_expansions = {key.lower(): members for key, members in expansions.items()}
    selected_names: list[str] = []
    for name in parse_name_list(names):
        if name.lower() not in lowercase_expansions:
            raise _build_unknown_measure_error(name, expansions)
        selected_names += expansions.get(name) or lowercase_expansions[name.lower()]
    return list(dict.fromkeys(selected_names))


def select_classifiers(names: str | Iterable[str], plugin_names: Iterable[str] = ()) -> list[str]:
    """Expand a selection of classifiers.

    Parameters
    ----------
    names : str or iterable of str
        Classifier names and the groups ``thesis`` and ``all``, which excludes the blend.
    plugin_names : iterable of str, default=()
        The names of the custom classifiers.

    Returns
    -------
    list of str
        The distinct classifier names, in the order of selection.
    """
    expansions = {name: [name] for name in [*CLASSIFIERS, *plugin_names]}
    expansions["all"] = list_base_classifiers()
    expansions["thesis"] = list(THESIS_CLASSIFIERS)
    selected_names: list[str] = []
    for name in parse_name_list(names):
        members = expansions.get(name) or expansions.get(name.lower())
        if not members:
            raise build_unknown_name_error("classifier", name, expansions)
        selected_names += members
    return list(dict.fromkeys(selected_names))


def _build_measure_expansions(plugin_names: Iterable[str]) -> dict[str, list[str]]:
    """Map each measure name, group and symbol to the measure names that it selects."""
    measures = MEASURES.values()
    expansions = {name: [name] for name in [*MEASURES, *PROPERTY_MEASURES, *plugin_names]}
    expansions.setdefault("properties", list(PROPERTY_MEASURES))
    for group in MEASURE_GROUPS:
        expansions[group] = [measure.name for measure in measures if group in measure.groups]
    grouped_names = [name for group in MEASURE_GROUPS for name in expansions[group]]
    expansions["all"] = grouped_names + list(MEASURES)
    expansions |= {symbol: [measure.name] for measure in measures for symbol in measure.symbols}
    return expansions


def _build_unknown_measure_error(name: str, expansions: dict[str, list[str]]) -> InputError:
    """Build the error for `name`, which may be a symbol that lacks its prefix."""
    candidates = [
        f"{symbol} is {members[0]} ({MEASURES[members[0]].description})"
        for symbol, members in expansions.items()
        if symbol.lower().endswith(f".{name.lower()}")
    ]
    if candidates:
        return InputError(f"symbol {name!r} requires its paper's prefix: {'; '.join(candidates)}.")
    return build_unknown_name_error("measure", name, expansions)
