"""The estimate of the same classifier on the splits that detection replaced."""

import pytest
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB

import dmrun
from dmrun.commands.common import alternative_estimate
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import evaluate_errors, get_notice_codes
from tests.support.reference_tables import SUBJECT_IDS, make_repeated_measurements

FRAME = make_repeated_measurements(noise_scale=0.5, subj=SUBJECT_IDS + 100)


def format_comparison(name):
    grouped_error = evaluate_errors(FRAME, classifiers=name, group="subj")[name]
    shuffled_error = evaluate_errors(FRAME, classifiers=name, group="none")[name]
    assert shuffled_error < grouped_error - 0.1
    return f"{name} is {shuffled_error:.3f} instead of {grouped_error:.3f}"


def test_evaluate_reports_both_estimates_of_best_classifier():
    results = dmrun.evaluate(FRAME, classifiers="tree,knn")
    notice_index = get_notice_codes(results).index(NoticeCode.ALTERNATIVE_ESTIMATE)
    assert format_comparison(results.classifier[0]) in results.attrs["notices"][notice_index]


def test_fitted_classifier_reports_both_of_its_estimates():
    model = dmrun.Classifier("tree").fit(FRAME.drop(columns="outcome"), FRAME.outcome)
    assert format_comparison("tree") in " ".join(model.notices_)


def test_estimator_that_fails_on_alternative_splits_is_still_fitted():
    search = GridSearchCV(GaussianNB(), {}, cv=GroupKFold(2))
    assert dmrun.Classifier(search).fit(FRAME.drop(columns="outcome"), FRAME.outcome).error_ > 0.3


def test_fault_of_builtin_classifier_on_alternative_splits_is_raised(monkeypatch):
    monkeypatch.setattr(alternative_estimate, "SearchResult", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        dmrun.Classifier("nb").fit(FRAME.drop(columns="outcome"), FRAME.outcome)


@pytest.mark.parametrize("options", [{"group": "subj"}, {"group": "none"}, {"test": FRAME}])
def test_explicit_splits_have_no_alternative_estimate(options):
    results = dmrun.evaluate(FRAME, classifiers="nb", **options)
    assert NoticeCode.ALTERNATIVE_ESTIMATE not in get_notice_codes(results)
