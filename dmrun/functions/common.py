"""Input loading and result construction that the public functions share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.loading import load_datasets, unpack_data_pair
from dmrun.datasets.option_types import ColumnOptions, TableLike
from dmrun.datasets.paths import is_path
from dmrun.utils.progress import NoticeCollector
from dmrun.utils.terminal import TerminalProgress


def create_listener(show_progress: bool) -> NoticeCollector:
    """Return a listener that collects notices, and also prints if `show_progress` is set."""
    return TerminalProgress() if show_progress else NoticeCollector()


def load_input_datasets(
    X: TableLike,
    y: ArrayLike | None,
    column_options: ColumnOptions,
    listener: NoticeCollector,
    *,
    detect_leakage: bool = True,
) -> list[Dataset]:
    """Load the arguments `X` and `y` of a public function, where `X` may be a list of paths."""
    X, y = unpack_data_pair(X, y)
    is_path_list = isinstance(X, list | tuple) and len(X) > 0 and all(map(is_path, X))
    sources = X if is_path_list else [X]
    return load_datasets(sources, column_options, listener, y, detect_leakage=detect_leakage)


def build_result_frame(
    data: Sequence[Mapping[str, Any]] | Mapping[str, np.ndarray] | pd.DataFrame,
    listener: NoticeCollector,
    column_names: list[str] | None = None,
) -> pd.DataFrame:
    """Return `data` as a DataFrame of `column_names`, with the notices of `listener` in `attrs`."""
    frame = pd.DataFrame(data, columns=column_names)
    frame.attrs.update(listener.build_frame_attrs())
    return frame
