from dataclasses import fields

from dmrun.learning.metrics.scores import Scores
from dmrun.runner.result import COLUMN_TYPES, FOLD_METRIC_COLUMNS, Result


def test_column_types_match_result_and_scores_fields():
    field_types = {field.name: field.type for field in (*fields(Result), *fields(Scores))}
    column_names = COLUMN_TYPES.keys() - FOLD_METRIC_COLUMNS.values()
    unstored_names = {"errors", "fold_metrics", "details", "detail_tables"}
    unstored_names |= {"trial_output", "reused_seconds"}
    assert field_types.keys() - unstored_names == column_names
    for name in column_names:
        assert field_types[name] in (COLUMN_TYPES[name], COLUMN_TYPES[name] | None)
