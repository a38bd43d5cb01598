"""``dmrun merge``: merge separately computed stores."""

from collections.abc import Sequence

from dmrun.commands.common.arguments import PathLike
from dmrun.commands.common.postprocessing import postprocess_sweep
from dmrun.runner.store.merge import MergeSummary, check_source_stores, merge_store
from dmrun.runner.store.writer import open_store_writer
from dmrun.runner.sweep.spec import read_stored_specs
from dmrun.utils.progress import Progress


def merge_stores(
    destination: PathLike, sources: Sequence[PathLike], progress: Progress
) -> list[MergeSummary]:
    """Copy the results of other stores into a store, and post-process each of its sweeps.

    Parameters
    ----------
    destination : path
        The directory of the store that receives the results.
    sources : sequence of path
        The directories of the stores to copy from.
    progress : Progress
        Receives stages and notices.

    Returns
    -------
    list of MergeSummary
        The numbers of added and conflicting results, for each source.
    """
    check_source_stores(destination, sources)
    with open_store_writer(destination, progress) as writer:
        progress.set_stage("Merging")
        summaries = [merge_store(writer, source, progress) for source in sources]
        with writer.open_snapshot() as snapshot:
            sweep_names = list(read_stored_specs(snapshot))
        for sweep_name in sweep_names:
            postprocess_sweep(writer, sweep_name, progress)
    return summaries
