"""Which classifier suits this data, and why? Answers from measures of the data."""

from typing import TYPE_CHECKING

from dmrun.utils.exceptions import DataWarning, InputError

if TYPE_CHECKING:
    from dmrun.estimators.classifier import Classifier, load_model
    from dmrun.estimators.selectors import FeatureSelector, RowSelector
    from dmrun.functions import (
        competence,
        diff,
        evaluate,
        explain,
        gc,
        generate,
        hardness,
        measure,
        merge,
        open_store,
        predict,
        remove,
        report,
        sql,
        status,
        sweep,
        tune,
    )
    from dmrun.runner.store.reader import Store

    __version__: str
else:

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that the command line starts without NumPy."""
        if name == "__version__":
            from importlib.metadata import version

            return version("dmrun")
        if name in ("Classifier", "load_model"):
            import dmrun.estimators.classifier as module
        elif name in ("FeatureSelector", "RowSelector"):
            import dmrun.estimators.selectors as module
        elif name == "Store":
            import dmrun.runner.store.reader as module
        elif name in __all__:
            import dmrun.functions as module
        else:
            raise AttributeError(f"module 'dmrun' has no attribute {name!r}")
        return getattr(module, name)


__all__ = [
    "Classifier",
    "DataWarning",
    "FeatureSelector",
    "InputError",
    "RowSelector",
    "Store",
    "competence",
    "diff",
    "evaluate",
    "explain",
    "gc",
    "generate",
    "hardness",
    "load_model",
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


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
