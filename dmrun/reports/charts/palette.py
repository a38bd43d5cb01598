"""The colours and markers of chart series."""

from collections.abc import Iterable
from typing import TypedDict

from dmrun.learning.classifiers.registry import DEFAULT_CLASSIFIER_ORDER, sort_classifier_names


class SeriesStyle(TypedDict):
    """Keyword arguments of `Axes.plot`."""

    color: str
    marker: str


BLUE = "#0072B2"
VERMILION = "#D55E00"
DARK_GREY = "#555555"

# Colour-blind-safe colours from Okabe and Ito, and from Paul Tol. No palette of this size is
# distinguishable by every reader, so each colour also has a distinct marker.
SERIES_COLORS = (
    "#E69F00",
    "#56B4E9",
    "#009E73",
    "#999933",
    BLUE,
    VERMILION,
    "#000000",
    "#CC79A7",
    "#888888",
    "#882255",
    "#332288",
    "#44AA99",
    "#AA4499",
    "#117733",
    "#661100",
)
SERIES_MARKERS = "osv^DPX*<>hpd8H"
MAX_SERIES_COUNT = len(SERIES_COLORS)

# The series of datasets that have no single best classifier.
TIE_SERIES_NAME = "(tie)"
TIE_SERIES_STYLE = SeriesStyle(color="#BBBBBB", marker=".")


class Palette:
    """Assigns each classifier the same style in every chart of a page.

    Parameters
    ----------
    classifier_names : iterable of str, optional
        The classifiers that appear on the page.
    """

    def __init__(self, classifier_names: Iterable[str] = ()) -> None:
        page_names = set(classifier_names)
        # Reserve styles for all built-in classifiers if possible, so that they match across pages.
        all_names = page_names | set(DEFAULT_CLASSIFIER_ORDER)
        self.classifier_names = sort_classifier_names(
            all_names if len(all_names) <= MAX_SERIES_COUNT else page_names
        )

    def has_classifiers(self, names: Iterable[str]) -> bool:
        """Return whether all `names` are classifiers of this palette."""
        return set(names) <= set(self.classifier_names)

    def get_series_styles(self, series_names: Iterable[str]) -> dict[str, SeriesStyle]:
        """Return the style of each series, in drawing order.

        Parameters
        ----------
        series_names : iterable of str
            If all are classifiers, they get their fixed styles. Otherwise the first
            `MAX_SERIES_COUNT` distinct names get consecutive styles, and the rest are omitted.
        """
        names = list(dict.fromkeys(series_names))
        styles = {}
        if TIE_SERIES_NAME in names:
            names.remove(TIE_SERIES_NAME)
            styles[TIE_SERIES_NAME] = TIE_SERIES_STYLE
        style_order = (
            self.classifier_names if self.has_classifiers(names) else names[:MAX_SERIES_COUNT]
        )
        for position, name in enumerate(style_order):
            if name in names:
                index = position % MAX_SERIES_COUNT
                styles[name] = SeriesStyle(color=SERIES_COLORS[index], marker=SERIES_MARKERS[index])
        return styles
