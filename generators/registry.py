"""The generator registry, and the steps that all generators share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le

MAX_CELL_COUNT = 200_000_000
DEFAULT_CLASS_COUNT = 3

# The values of a generator's keyword-only parameters, by name.
GeneratorOptions = dict[str, Any]
FeatureSampler = Callable[..., np.ndarray]


@dataclass(frozen=True, kw_only=True)
class CommonGeneratorParams:
    """The parameters that every generator accepts.

    Attributes
    ----------
    n_classes : int, default=3
        The number of classes.
    n_features : int, default=2
        The number of features, including the nuisance features.
    samples_per_class : int, default=100
        The mean number of rows in a class.
    n_samples : int, optional
        The exact number of rows. It takes precedence over `samples_per_class`.
    imbalance : float, default=1.0
        The ratio of the largest class size to the smallest.
    nuisance : int, default=0
        The number of features that are standard normal in every class.
    label_noise : float, default=0.0
        The fraction of labels that are changed to another class.
    """

    n_classes: Annotated[int, Ge(2), Le(1000)] = DEFAULT_CLASS_COUNT
    n_features: Annotated[int, Ge(1)] = 2
    samples_per_class: Annotated[int, Ge(2)] = 100
    n_samples: Annotated[int, Ge(4)] | None = None
    imbalance: Annotated[float, Ge(1), Le(1e6)] = 1.0
    nuisance: Annotated[int, Ge(0)] = 0
    label_noise: Annotated[float, Ge(0), Le(1)] = 0.0

    def __post_init__(self) -> None:
        if self.nuisance >= self.n_features:
            raise ValueError(
                "nuisance must be less than n_features, "
                f"but got nuisance={self.nuisance} and n_features={self.n_features}"
            )
        if self.row_count < self.n_classes:
            raise ValueError(
                "n_samples must be at least n_classes, "
                f"but got n_samples={self.row_count} and n_classes={self.n_classes}"
            )
        if self.row_count * self.n_features > MAX_CELL_COUNT:
            raise ValueError(
                f"n_samples * n_features must be at most {MAX_CELL_COUNT:,}, "
                f"but got n_samples={self.row_count} and n_features={self.n_features}"
            )

    @property
    def row_count(self) -> int:
        """The total number of rows."""
        return self.n_samples or self.samples_per_class * self.n_classes

    @property
    def class_counts(self) -> np.ndarray:
        """The number of rows in each class, which decreases geometrically and is at least 1."""
        relative_sizes = np.geomspace(self.imbalance, 1, self.n_classes)
        extra_row_count = self.row_count - self.n_classes
        counts = 1 + (extra_row_count * relative_sizes / relative_sizes.sum()).astype(int)
        return counts + split_evenly(self.row_count - counts.sum(), self.n_classes)


@dataclass(frozen=True)
class DatasetGenerator:
    """A registered generator.

    Attributes
    ----------
    name : str
        The key in `GENERATORS`.
    sample_features : callable
        Called as ``sample_features(rng, class_counts, feature_count, **options)``. It returns the
        informative features, with the rows sorted by class.
    version : int
        The version of the generated values, which is hashed into dataset ids.
    get_default_class_count : callable
        Maps the options to the default of ``n_classes``.
    """

    name: str
    sample_features: FeatureSampler
    version: int
    get_default_class_count: Callable[[GeneratorOptions], int]

    def generate_dataset(
        self, params: CommonGeneratorParams, options: GeneratorOptions, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample a dataset, and add its nuisance features and label noise.

        Parameters
        ----------
        params : CommonGeneratorParams
            The size, imbalance and noise of the dataset.
        options : dict
            The keyword arguments of `sample_features`.
        seed : int
            The seed of all random draws.

        Returns
        -------
        X : ndarray of shape (row_count, n_features)
            The features. The nuisance features are last.
        y : ndarray of shape (row_count,)
            The class indices.
        """
        rng = np.random.default_rng(seed)
        class_counts = params.class_counts
        informative_count = params.n_features - params.nuisance
        X_informative = self.sample_features(rng, class_counts, informative_count, **options)
        X_nuisance = rng.standard_normal((params.row_count, params.nuisance))
        y = np.repeat(np.arange(params.n_classes), class_counts)

        noisy_count = round(params.label_noise * params.row_count)
        noisy_indices = rng.permutation(params.row_count)[:noisy_count]
        label_shifts = rng.integers(1, params.n_classes, noisy_count)
        y[noisy_indices] = (y[noisy_indices] + label_shifts) % params.n_classes
        return np.hstack([X_informative, X_nuisance]), y


GENERATORS: dict[str, DatasetGenerator] = {}


def register_generator(
    *,
    version: int = 1,
    get_default_class_count: Callable[[GeneratorOptions], int] = lambda _: DEFAULT_CLASS_COUNT,
) -> Callable[[FeatureSampler], FeatureSampler]:
    """Return a decorator that registers a `DatasetGenerator.sample_features` function.

    The function's name is the generator's name, its keyword-only parameters are the generator's
    options, and its docstring is the description that ``dmrun list`` prints.

    Parameters
    ----------
    version : int, default=1
        Increment it whenever the generated values change.
    get_default_class_count : callable, optional
        Maps the options to the default of ``n_classes``. By default, it returns 3.

    Returns
    -------
    callable
        The decorator. It raises ValueError if the name is already registered.
    """

    def register_sampler(sample_features: FeatureSampler) -> FeatureSampler:
        name = sample_features.__name__
        if name in GENERATORS:
            raise ValueError(
                f"generator {name!r} is already registered by "
                f"{GENERATORS[name].sample_features.__module__}. "
                f"Rename the function in {sample_features.__module__}."
            )
        GENERATORS[name] = DatasetGenerator(name, sample_features, version, get_default_class_count)
        return sample_features

    return register_sampler


def split_evenly(total: int, term_count: int) -> np.ndarray:
    """Return `term_count` non-increasing integers that sum to `total` and differ by at most 1."""
    quotient, remainder = divmod(total, term_count)
    return quotient + (np.arange(term_count) < remainder)
