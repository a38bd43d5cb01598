"""The output tables of ``dmrun tune``."""

from collections.abc import Mapping

from dmrun.commands.common.postprocessing import SweepSummary
from dmrun.utils.records import Record


def collect_tune_records(
    summaries: Mapping[str, SweepSummary],
) -> tuple[list[Record], list[Record]]:
    """Return the scores and the comparisons in `summaries`, each with the column ``sweep``."""
    scores = []
    comparisons = []
    for sweep_name, summary in summaries.items():
        scores += [{"sweep": sweep_name} | record for record in summary.meta_scores]
        comparisons += [{"sweep": sweep_name} | record for record in summary.comparisons]
    return scores, comparisons
