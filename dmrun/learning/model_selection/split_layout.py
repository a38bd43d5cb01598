"""The row order, splits and bootstrap of a problem, which do not depend on feature values."""

from dataclasses import dataclass

import numpy as np

from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.model_selection.held_out_rows import BlockBootstrap, HeldOutRows
from dmrun.learning.model_selection.labelled_data import LabelledData
from dmrun.learning.model_selection.splits import Split, build_splits
from dmrun.learning.options import EvaluationOptions
from dmrun.utils.exceptions import InputError


@dataclass(frozen=True)
class SplitLayout:
    """The validation design for rows that are sorted by class.

    Attributes
    ----------
    input_indices : ndarray of shape (row_count,)
        The index of each row in the original dataset.
    splits : list of Split
        The splits of the sorted rows.
    held_out : HeldOutRows
        The test rows of `splits`, with the bootstrap of the original dataset.
    """

    input_indices: np.ndarray
    splits: list[Split]
    held_out: HeldOutRows


def sort_and_split_rows(
    labelled_data: LabelledData,
    options: EvaluationOptions,
    *,
    input_indices: np.ndarray | None = None,
    bootstrap: BlockBootstrap | None = None,
) -> tuple[LabelledData, SplitLayout]:
    """Sort rows by class, and build their splits.

    Parameters
    ----------
    labelled_data : LabelledData
        The rows, in any order.
    options : EvaluationOptions
        The metric, fold count, stratification and seed.
    input_indices : ndarray of shape (row_count,), optional
        For a subsample, the index of each row in the original dataset.
    bootstrap : BlockBootstrap, optional
        For a subsample, the bootstrap of the original dataset, so that comparisons stay paired.

    Returns
    -------
    sorted_data : LabelledData
        The rows, stably sorted by class.
    layout : SplitLayout
        The splits of `sorted_data`.

    Raises
    ------
    InputError
        If no split has both training rows and test rows.
    """
    # Only the unweighted error rewards a classifier for favouring the largest class in the sample.
    is_unweighted_error = METRICS[options.metric].error_weighting == "none"
    unsorted_splits = build_splits(
        labelled_data,
        options.get_fold_count(*labelled_data.values.shape),
        options.seed,
        stratify_all_classes=options.stratify or not is_unweighted_error,
    )
    if not unsorted_splits:
        raise InputError(
            f"no split of the {len(labelled_data.labels):,} rows has both training rows and test "
            "rows. Use more rows, or rows with more distinct times or groups."
        )

    sort_order = np.argsort(labelled_data.labels, kind="stable")
    sorted_positions = np.argsort(sort_order)
    sorted_data = labelled_data.take_rows(sort_order)
    splits = [
        Split(train_mask[sort_order], np.sort(sorted_positions[test_indices]))
        for train_mask, test_indices in unsorted_splits
    ]
    input_indices = sort_order if input_indices is None else input_indices[sort_order]
    if bootstrap is None:
        bootstrap = BlockBootstrap(labelled_data, options.seed)
    held_out = HeldOutRows(
        sorted_data,
        [split.test_indices for split in splits],
        bootstrap.block_ids[input_indices],
        bootstrap,
    )
    return sorted_data, SplitLayout(input_indices, splits, held_out)
