"""``dmrun diff``: compare two stores, or each sweep's last two runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from dmrun.runner.store.inventory import StoreInventory, read_inventory
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.result_diff import ResultDiff, open_result_diff
from dmrun.utils.errors import build_unknown_name_error
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress

if TYPE_CHECKING:
    from dmrun.commands.common.arguments import PathLike


@contextmanager
def open_diff(
    store: "PathLike", other: "PathLike | None", sweep: str | None, progress: Progress
) -> Iterator[ResultDiff]:
    """Compare results, and yield the differences. By then, the stores are no longer locked.

    Parameters
    ----------
    store : path
        The store with the old results or, without `other`, with both runs.
    other : path or None
        The store with the new results.
    sweep : str or None
        The only sweep to compare.
    progress : Progress
        Receives the stage, and a notice for each sweep that has no previous run.

    Raises
    ------
    InputError
        If a store is missing or has a corrupt file, or `sweep` is unknown.
    """
    progress.set_stage("Comparing the results")
    with open_result_diff() as diff:
        with ExitStack() as locks:
            inventories = []
            for store_paths in map(StorePaths, [store] if other is None else [store, other]):
                store_paths.check_format_version()
                locks.enter_context(store_paths.acquire_read_lock())
                inventories.append(read_inventory(store_paths))
            names = sorted({name for inventory in inventories for name in inventory.plans})
            if sweep is not None and sweep not in names:
                raise build_unknown_name_error("sweep", sweep, names)
            for inventory in inventories:
                diff.load_store(inventory)
            selected_names = names if sweep is None else [sweep]
            if other is None:
                _compare_runs(diff, inventories[0], selected_names, progress)
            else:
                _compare_stores(diff, inventories[0], inventories[1], selected_names)
        yield diff


def _compare_runs(
    diff: ResultDiff, inventory: StoreInventory, sweeps: list[str], progress: Progress
) -> None:
    for sweep in sweeps:
        if not diff.compare_runs(inventory, sweep):
            message = f"the store has no earlier run of {sweep!r} to compare with"
            progress.report_notice(
                Notice.info(NoticeCode.RUN_HISTORY_MISSING, message, sweep=sweep)
            )


def _compare_stores(
    diff: ResultDiff, old: StoreInventory, new: StoreInventory, sweeps: list[str]
) -> None:
    if len(old.plans) == len(new.plans) == 1:
        # A sweep's default name is that of its file, which differs for an edited copy.
        diff.compare_stores(old, next(iter(old.plans)), new, next(iter(new.plans)))
        return
    for sweep in sweeps:
        diff.compare_stores(old, sweep, new, sweep)
