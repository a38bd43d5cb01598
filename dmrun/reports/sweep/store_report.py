"""The report of a store, with a warning for each figure that fails."""

import os

from dmrun.reports.page import ReportPage
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress


def build_store_report(store: str | os.PathLike[str], progress: Progress) -> ReportPage:
    """Build the report of every sweep in a store.

    Parameters
    ----------
    store : path-like
        The store's directory.
    progress : Progress
        Receives a warning for each figure whose query fails.

    Returns
    -------
    ReportPage
    """
    # Deferred, because a dataset's report does not need the sweep modules.
    from dmrun.reports.sweep.sweep_page import build_store_page

    progress.set_stage("Writing the report")
    with StoreSnapshot(store, progress) as snapshot:
        page = build_store_page(snapshot)
    for block in page.blocks:
        if block.error_message:
            message = f"the figure {block.title!r} was not drawn: {block.error_message}"
            progress.report_notice(
                Notice.warning(
                    NoticeCode.FIGURE_FAILED, message, title=block.title, reason=block.error_message
                )
            )
    return page
