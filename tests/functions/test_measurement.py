import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import dmrun
from tests.support.helpers import compute_measure_values, make_blobs


@pytest.mark.slow
def test_measure_values_are_independent_of_input_type(tmp_path):
    X, y = make_blobs()
    frame = pd.DataFrame(X).add_prefix("f").assign(label=y)
    frame.to_csv(tmp_path / "a.csv", index=False)
    expected_values = compute_measure_values(X, y, "thesis")
    argument_tuples = [
        (X.tolist(), list(y)),
        (scipy.sparse.csr_matrix(X), y[:, None]),
        (frame,),
        (frame, "label"),
        (frame.drop(columns="label"), frame.label),
        ((X, y),),
        (tmp_path / "a.csv",),
    ]
    for arguments in argument_tuples:
        values = compute_measure_values(*arguments, only="thesis")
        pd.testing.assert_series_equal(values, expected_values)


@pytest.mark.parametrize(
    ("arguments", "options", "error_pattern"),
    [
        ((np.eye(4),), {}, r"\(X, y\)"),
        ((np.eye(4), [0, 1]), {}, "4 rows.* 2"),
        ((np.ones((4, 2)), [0, 1, 0, 1]), {}, "features.*constant"),
        (([[1], [np.inf]], [0, 1]), {}, "column 'x1': row 2 is infinite"),
        (("iris",), {"scale": "standrad"}, "Did you mean 'standard'"),
        (("iris",), {"only": "n_samples", "by": "pair"}, "by='pair'.*`only`"),
        (("irs",), {}, "Did you mean 'iris'"),
    ],
)
def test_measure_rejects_invalid_input(arguments, options, error_pattern):
    with pytest.raises(dmrun.InputError, match=error_pattern):
        dmrun.measure(*arguments, **options)


def test_measure_detects_groups_when_only_independent_share_is_selected():
    X, y = make_blobs(60)
    result = dmrun.measure(np.repeat(X, 4, axis=0), np.repeat(y, 4), only="independent_share")
    assert result.value[0] == 0.25


@pytest.mark.parametrize(
    ("labels", "source"),
    [([10, 2], "y"), (["1", "2"], "column"), ([0.5, 1.5], "file"), (["01", "02"], "file")],
)
def test_hardness_preserves_type_of_labels(labels, source, tmp_path, monkeypatch):
    X, codes = make_blobs(30, 2, 2)
    # The blend is slow, so each row's own class is the most probable.
    monkeypatch.setattr("dmrun.commands.hardness._predict_out_of_fold", lambda *_: np.eye(2)[codes])
    y = np.array(labels)[codes].tolist()
    frame = pd.DataFrame(X).add_prefix("f").assign(label=y)
    frame.to_csv(tmp_path / "a.csv", index=False)
    arguments = {"y": (X, y), "column": (frame,), "file": (tmp_path / "a.csv",)}[source]
    hardness = dmrun.hardness(*arguments)
    assert hardness.label.tolist() == hardness.likely_label.tolist() == y
