"""Helpers for the tests of ``dmrun.explain``."""

import dmrun
from dmrun.diagnostics import PROPERTIES


def explain_by_property(X, y, **options):
    """Return the result of ``dmrun.explain``, indexed by property name."""
    return dmrun.explain(X, y, **options).set_index("property")


def list_detected_causes(results):
    """Return the causes that are detected in `results`, in the order of its rows."""
    return [name for name in results.index[results.found] if PROPERTIES[name].is_cause]


def get_summary_text(results):
    """Return the summary in `results` as one string."""
    return " ".join(results.attrs["explanation"])
