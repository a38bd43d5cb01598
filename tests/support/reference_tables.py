"""Small tables, and a notice lookup, for the tests of `dmrun.datasets`."""

import numpy as np
import pandas as pd

from dmrun.datasets.loading import load_dataset
from tests.support.helpers import make_blobs

# 60 rows of the numeric features x and z, and the target "kind".
REFERENCE_FRAME = pd.DataFrame(make_blobs(60, 2)[0].round(4), columns=["x", "z"]).assign(
    kind=["a"] * 30 + ["b"] * 30
)
REFERENCE_FINGERPRINT = load_dataset(REFERENCE_FRAME).fingerprint

# 300 rows of the noise feature "width", sorted by the target "label".
SORTED_ROW_COUNT = 300
SORTED_FRAME = pd.DataFrame(
    {
        "width": np.random.default_rng(0).normal(size=SORTED_ROW_COUNT),
        "label": np.repeat(["a", "b"], SORTED_ROW_COUNT // 2),
    }
)

SUBJECT_COUNT = 80
ROWS_PER_SUBJECT = 6
SUBJECT_IDS = np.repeat(np.arange(SUBJECT_COUNT), ROWS_PER_SUBJECT)


def make_repeated_measurements(noise_scale=0.1, **extra_columns):
    """Return a noisy measurement for each of `SUBJECT_IDS`. Each subject's label is random."""
    rng = np.random.default_rng(0)
    subject_means = rng.normal(size=(SUBJECT_COUNT, 5))
    X = subject_means[SUBJECT_IDS] + rng.normal(0, noise_scale, (len(SUBJECT_IDS), 5))
    labels = rng.choice(["no", "yes"], SUBJECT_COUNT)[SUBJECT_IDS]
    return pd.DataFrame(X).add_prefix("f").assign(**extra_columns, outcome=labels)


def get_notice_params(notices, code):
    """Return the `params` of each of `notices` that has `code`."""
    return [notice.params for notice in notices if notice.code is code]
