"""The registry of built-in classifiers."""

from collections.abc import Iterable, Mapping

from dmrun.learning.classifiers.hyperparameters import Hyperparameter
from dmrun.learning.classifiers.spec import (
    ClassifierSpec,
    RowLimitFunction,
    RuntimeFunction,
    SearchFunction,
    TunableClassifier,
    get_default_row_limit,
    get_default_runtime,
)
from dmrun.learning.model_selection.independent_trials import FitFunction
from dmrun.learning.model_selection.trials import Params
from dmrun.learning.models.base import ScoreType
from dmrun.learning.preprocessing.input_formats import InputFormat

# The classifiers of the thesis in its order, followed by the later additions.
DEFAULT_CLASSIFIER_ORDER = (
    *("nb", "gauss", "gmm_diag", "gmm_full", "knn", "tree", "svm", "mlp"),
    *("logistic", "forest", "boosting", "additive", "kernel_ridge", "blend"),
)
# Values of `max_features`: for a classifier whose cost grows with every feature, and for one that
# selects among the features cheaply.
SMALL_FEATURE_LIMIT = 100
LARGE_FEATURE_LIMIT = 500

CLASSIFIERS: dict[str, TunableClassifier] = {}


def add_classifier(classifier: TunableClassifier) -> None:
    """Add `classifier` to `CLASSIFIERS`, or raise ValueError if its name is already registered."""
    if classifier.name in CLASSIFIERS:
        raise ValueError(
            f"classifier name {classifier.name!r} is already registered. Use a different name."
        )
    CLASSIFIERS[classifier.name] = classifier


def register_classifier(
    name: str,
    description: str,
    *,
    fit_model: FitFunction,
    display_name: str = "",
    input_format: InputFormat = "matrix",
    score_type: ScoreType = "probabilities",
    row_limit_function: RowLimitFunction = get_default_row_limit,
    runtime_function: RuntimeFunction = get_default_runtime,
    search_function: SearchFunction | None = None,
    param_grid: tuple[Params, ...] = ({},),
    max_features: int | None = None,
    residual_optimism: float = 0.0,
    is_multithreaded: bool = True,
    version: int = 1,
    hyperparameters: Mapping[str, Hyperparameter] | None = None,
) -> None:
    """Register a classifier that fits a single type of model.

    The parameters are the attributes of `ClassifierSpec`. Increment `version` whenever the
    classifier's results change.

    Raises
    ------
    ValueError
        If `name` is already registered.
    """
    add_classifier(
        ClassifierSpec(
            name=name,
            description=description,
            fit_model=fit_model,
            display_name=display_name,
            input_format=input_format,
            score_type=score_type,
            row_limit_function=row_limit_function,
            runtime_function=runtime_function,
            search_function=search_function,
            param_grid=param_grid,
            max_features=max_features,
            residual_optimism=residual_optimism,
            is_multithreaded=is_multithreaded,
            version=version,
            hyperparameters=hyperparameters or {},
        )
    )


def get_base_classifier(name: str) -> ClassifierSpec:
    """Return the registered classifier `name`, or raise TypeError if it is a blend."""
    classifier = CLASSIFIERS[name]
    if not isinstance(classifier, ClassifierSpec):
        raise TypeError(f"classifier {name!r} is a blend, but a base classifier is required")
    return classifier


def sort_classifier_names(names: Iterable[str]) -> list[str]:
    """Sort `names` by `DEFAULT_CLASSIFIER_ORDER`, with any other names last and alphabetical."""
    rank_by_name = {name: rank for rank, name in enumerate(DEFAULT_CLASSIFIER_ORDER)}
    return sorted(names, key=lambda name: (rank_by_name.get(name, len(rank_by_name)), name))


def list_base_classifiers() -> list[str]:
    """Return the sorted names of all registered classifiers except blends."""
    return sort_classifier_names(
        name for name, classifier in CLASSIFIERS.items() if not classifier.member_names
    )
