"""Two-dimensional projections of a dataset's rows."""

import numpy as np
import pandas as pd

from dmrun.datasets.dataset import Dataset
from dmrun.learning.numerics.pca import compute_principal_components
from dmrun.learning.numerics.sampling import draw_stratified_sample
from dmrun.measures import MeasureContext
from dmrun.measures.statistics.covariance import get_class_gaussians, get_whitened_features
from dmrun.reports.charts.palette import MAX_SERIES_COUNT

MAX_FITTED_ROW_COUNT = 5000
MAX_PLOTTED_ROW_COUNT = 1500
OTHER_CLASSES_NAME = "(other classes)"


def compute_projections(dataset: Dataset) -> dict[str, pd.DataFrame]:
    """Project a sample of rows on its principal components, and on its discriminant directions.

    Parameters
    ----------
    dataset : Dataset
        The rows to project.

    Returns
    -------
    dict of str to DataFrame
        By chart title, the coordinates ``x`` and ``y``, and each row's class as ``series``.
    """
    sample = dataset.draw_stratified_sample(MAX_FITTED_ROW_COUNT)
    context = MeasureContext(sample.encode_features()[0])
    row_indices = draw_stratified_sample(context.y, MAX_PLOTTED_ROW_COUNT, seed=0)
    X = context.X[row_indices]

    weighted_means = get_class_gaussians(context).means * np.sqrt(context.class_counts)[:, None]
    _, _, right_singular_vectors = np.linalg.svd(weighted_means)
    discriminant_directions = right_singular_vectors[:2].T
    whitened_rows = get_whitened_features(context)[row_indices]
    coordinates_by_title = {
        "Principal components": compute_principal_components(X).whiten_rows(X, 2),
        "Linear discriminants": whitened_rows @ discriminant_directions,
    }

    largest_classes = np.argsort(-context.class_counts, kind="stable")[: MAX_SERIES_COUNT - 1]
    series_names = [
        sample.class_names[label] if label in largest_classes else OTHER_CLASSES_NAME
        for label in context.y[row_indices]
    ]
    projections = {}
    for title, coordinates in coordinates_by_title.items():
        # Random jitter replaces any missing component, as with a single feature.
        jitter = context.create_rng().uniform(size=(len(row_indices), 2))
        x, y = np.c_[coordinates, jitter].T[:2]
        projections[title] = pd.DataFrame({"x": x, "y": y, "series": series_names})
    return projections
