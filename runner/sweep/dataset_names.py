"""Distinct names for the files of a sweep. A name is also the default family."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from dmrun.datasets.paths import BUNDLED_DATASET_PATHS, get_dataset_name


def assign_dataset_names(paths: Iterable[Path]) -> dict[Path, str]:
    """Name each file by its stem, with as much of its path as distinguishes it from the others.

    Parameters
    ----------
    paths : iterable of Path
        Distinct, resolved paths.

    Returns
    -------
    dict of Path to str
        Files with the same stem are named by their paths from their common directory, such as
        ``loans/train``, and retain their extensions if those are the only difference. A bundled
        dataset always retains its name.
    """
    paths_by_stem = defaultdict(list)
    for path in paths:
        paths_by_stem[get_dataset_name(path)].append(path)
    bundled_paths = {path.resolve() for path in BUNDLED_DATASET_PATHS.values()}

    name_by_path: dict[Path, str] = {}
    for stem, stem_paths in paths_by_stem.items():
        name_by_path |= dict.fromkeys(stem_paths, stem)
        user_paths = [path for path in stem_paths if path not in bundled_paths]
        if len(stem_paths) == 1:
            continue
        common_directory = os.path.commonpath([path.parent for path in user_paths])
        relative_paths = {path: path.relative_to(common_directory) for path in user_paths}
        for path, relative_path in relative_paths.items():
            name_by_path[path] = relative_path.with_name(stem).as_posix()
        name_counts = Counter(name_by_path[path] for path in stem_paths)
        for path, relative_path in relative_paths.items():
            if name_counts[name_by_path[path]] > 1:
                name_by_path[path] = relative_path.as_posix()
    return name_by_path
