"""The names under which a metric is published, such as ``accuracy`` or ``1-roc_auc``."""

from typing import NamedTuple

from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.options import METRIC_ALIASES, MetricName
from dmrun.utils.errors import build_unknown_name_error

COMPLEMENT_PREFIX = "1-"
# These aliases equal one minus their metric. Those that start with "neg_" equal its negative.
_COMPLEMENT_ALIASES = ("accuracy", "balanced_accuracy", "recall_macro")


class ScoreScale(NamedTuple):
    """A published score equals ``(value - offset) / sign``, for a value of `metric`."""

    metric: MetricName
    offset: float = 0
    sign: float = 1


def _build_alias_scale(alias: str, metric: MetricName) -> ScoreScale:
    if alias in _COMPLEMENT_ALIASES:
        return ScoreScale(metric, offset=1, sign=-1)
    return ScoreScale(metric, sign=-1 if alias.startswith("neg_") else 1)


SCORE_SCALES: dict[str, ScoreScale] = {
    **{name: ScoreScale(name) for name in METRICS},
    **{metric.column: ScoreScale(name) for name, metric in METRICS.items()},
    **{alias: _build_alias_scale(alias, metric) for alias, metric in METRIC_ALIASES.items()},
}


def parse_score_name(name: str) -> ScoreScale:
    """Look up `name`: a key of `SCORE_SCALES`, with an optional `COMPLEMENT_PREFIX`."""
    key = name.casefold().replace(" - ", "-").replace(" ", "_")
    base_key = key.removeprefix(COMPLEMENT_PREFIX)
    if base_key not in SCORE_SCALES:
        raise build_unknown_name_error("metric", name, SCORE_SCALES)
    scale = SCORE_SCALES[base_key]
    if key == base_key:
        return scale
    return ScoreScale(scale.metric, offset=scale.offset + scale.sign, sign=-scale.sign)
