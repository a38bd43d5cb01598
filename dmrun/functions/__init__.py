"""The functions of the public Python API.

They print nothing unless ``progress`` is set. The messages of a call's notices are in the result
frame's ``attrs["notices"]``, and their stable codes are in ``attrs["notice_codes"]``.
"""

from dmrun.functions.evaluation import evaluate, explain
from dmrun.functions.experiments import generate, open_store, sweep
from dmrun.functions.measurement import hardness, measure
from dmrun.functions.meta_learning import competence, predict
from dmrun.functions.stores import diff, gc, merge, remove, report, sql, status, tune

__all__ = [
    "competence",
    "diff",
    "evaluate",
    "explain",
    "gc",
    "generate",
    "hardness",
    "measure",
    "merge",
    "open_store",
    "predict",
    "remove",
    "report",
    "sql",
    "status",
    "sweep",
    "tune",
]
