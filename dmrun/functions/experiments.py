"""``dmrun.generate``, ``dmrun.sweep`` and ``dmrun.open_store``."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dmrun.commands.common.arguments import NameOrNames, PathLike, Seed, resolve_seed
from dmrun.commands.generate import generate_arrays
from dmrun.functions.common import build_result_frame, create_listener
from dmrun.runner.store.reader import Store
from dmrun.utils.exceptions import DataWarning, InputError
from dmrun.utils.notices import NoticeCode


def generate(generator: str, *, seed: Seed = 0, **parameters: Any) -> tuple[np.ndarray, np.ndarray]:
    """Generate a synthetic dataset, with its rows in random order.

    Parameters
    ----------
    generator : str
        A name from ``dmrun list generators``.
    seed : int, RandomState, Generator or None, default=0
        The random seed.
    **parameters
        The generator's parameters, which ``dmrun list generators`` shows.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The features.
    y : ndarray of shape (n_samples,)
        The class labels.

    Raises
    ------
    InputError
        If the generator or a parameter is unknown, or a value is invalid.
    """
    return generate_arrays(generator, parameters, resolve_seed(seed))


def sweep(
    spec: PathLike | Mapping[str, Any] | None = None,
    store: PathLike = "results",
    dry_run: bool = False,
    *,
    address: str | None = None,
    jobs: int | None = None,
    only: NameOrNames = (),
    repeats: int | None = None,
    shard: str | None = None,
    progress: bool = False,
    file: PathLike | None = None,
) -> Store | pd.DataFrame:
    """Compute the results of a sweep that are not yet stored.

    A measure or classifier that fails raises no exception; it is a row of the ``failures`` view.

    Parameters
    ----------
    spec : dict, str or Path
        A dict with the keys of a sweep file, a TOML sweep file, or the name of a bundled sweep such
        as ``"quick"``. In a dict, ``classifier``, ``measure``, ``generator`` and ``transform`` may
        map names to objects, and ``datasets`` may map names to DataFrames or to ``(X, y)``.
    store : path, default="results"
        The directory of the result store. It is created if it does not exist.
    dry_run : bool, default=False
        Only validate the sweep and count its pending results. Nothing is written to `store`.
    address : str, optional
        The ``HOST:PORT`` of a Ray cluster. By default, Ray is started locally.
    jobs : int, optional
        The number of CPU cores to use; by default, all.
    only : str or list of str, default=()
        Run only these experiments. ``*`` is a wildcard.
    repeats : int, optional
        Overrides the number of repeats in `spec`.
    shard : str, optional
        ``"I/N"`` runs shard I of N.
    progress : bool, default=False
        Print notices and progress to standard error.
    file : str or Path, optional
        An alias of `spec`.

    Returns
    -------
    Store or DataFrame
        The result store, whose ``notices`` has the messages of the sweep's notices. With `dry_run`,
        a row for each experiment, with the columns ``experiment``, ``datasets``, ``results``,
        ``pending`` and ``rough_cpu_seconds``.

    Raises
    ------
    InputError
        If the sweep or an option is invalid, or an object cannot be sent to the workers.
    KeyboardInterrupt
        After Ctrl-C, once the completed results are stored.
    """
    from dmrun.commands.common.sweep_execution import SweepFilter
    from dmrun.commands.sweep import estimate_pending_work, run_sweep
    from dmrun.runner.plugins.code_bundle import unload_bundle_modules

    source = _select_source(spec, file)
    experiment_patterns = [only] if isinstance(only, str) else list(only)
    sweep_filter = SweepFilter(experiment_patterns, repeats, shard)
    try:
        with create_listener(progress) as listener:
            if dry_run:
                rows = estimate_pending_work(source, store, sweep_filter, listener)
                return build_result_frame(rows, listener)
            run_sweep(source, store, sweep_filter, listener, address=address, jobs=jobs)
    finally:
        # Otherwise the caller's next import of a plugin's module would find the sweep's copy.
        unload_bundle_modules()
    for notice in listener.notices:
        if notice.code is NoticeCode.SWEEP_FILE_CHANGED and not progress:
            warnings.warn(DataWarning(notice), stacklevel=2)
    return Store(store, [notice.message for notice in listener.notices])


def _select_source(spec: object, file: object) -> str | Mapping[str, Any]:
    if spec is not None and file is not None:
        raise InputError("`file` is an alias of `spec`. Remove one.")
    source = file if spec is None else spec
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if not isinstance(source, Mapping):
        raise InputError(
            "`spec` must be a dict, the path of a TOML sweep file or the name of a bundled sweep, "
            f"such as 'quick', but got type {type(source).__name__}."
        )
    return source


def open_store(folder: PathLike = "results") -> Store:
    """Open a result store for read-only SQL queries.

    Parameters
    ----------
    folder : path, default="results"
        The directory of the store.

    Returns
    -------
    Store
    """
    return Store(folder)
