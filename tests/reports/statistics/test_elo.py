import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from dmrun.reports.statistics.elo import MEAN_RATING, POINTS_PER_LOGIT, fit_elo_ratings


def test_ratings_equal_logistic_regression_with_prior_ties():
    count = 5
    wins = np.random.default_rng(0).integers(0, 12, (count, count)).astype(float)
    winners, losers = np.nonzero(1 - np.eye(count))
    X = np.eye(count)[winners] - np.eye(count)[losers]
    weights = wins[winners, losers] + 0.5 / (count - 1)
    model = LogisticRegression(C=1e8, fit_intercept=False, tol=1e-10)
    model.fit(np.r_[X, -X], np.repeat([1, 0], len(X)), np.tile(weights, 2))

    expected = MEAN_RATING + POINTS_PER_LOGIT * model.coef_[0]
    assert fit_elo_ratings(wins[None])[0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("count", [2, 60])
def test_strict_order_has_finite_ratings_that_fit_the_win_counts(count):
    wins = 500 * np.triu(np.ones((count, count)), 1)

    [ratings] = fit_elo_ratings(wins[None])

    games = (1 - np.eye(count)) * (500 + 1 / (count - 1))
    probabilities = 1 / (1 + 10 ** ((ratings - ratings[:, None]) / 400))
    assert (games * probabilities).sum(axis=1) == pytest.approx(wins.sum(axis=1) + 0.5, abs=1e-3)
