"""``dmrun predict --store`` on stores of made-up results."""

import numpy as np
import pytest

import dmrun
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import get_notice_codes, make_blobs
from tests.support.synthetic_stores import format_generator_experiment, write_synthetic_sweep

CONFIG_COUNT = 12
SLOPES = {"nb": -0.2, "knn": -0.1, "tree": 0.05, "gauss": 0.1, "logistic": 0.2, "svm": -0.15}
FIRST_CLASSIFIERS = ["nb", "knn", "tree", "gauss", "logistic"]


def add_sweep(directory, name, classifiers, config_count=CONFIG_COUNT, *, is_informative=True):
    """Add a sweep on new datasets, whose measure determines the errors if `is_informative`."""
    sweep_count = len(list(directory.glob("*.toml")))
    sweep_text = f"classifiers = {classifiers}\nmeasures = 'n_samples'\n"
    sweep_text += format_generator_experiment("a", config_count, 20 + 100 * sweep_count)
    rng = np.random.default_rng(sweep_count)
    signal = np.linspace(-1, 1, config_count)

    def compute_value(index, unit_name):
        if unit_name == "n_samples":
            return 100 + 50 * signal[index]
        position = signal[index] if is_informative else 1
        return 0.3 + position * SLOPES[unit_name] + rng.normal(0, 0.01)

    return write_synthetic_sweep(directory, name, sweep_text, compute_value)


def predict_from_store(store, method="learned"):
    return dmrun.predict(*make_blobs(60), store=store, method=method)


def test_predict_retains_classifiers_of_every_sweep(tmp_path):
    add_sweep(tmp_path, "first", FIRST_CLASSIFIERS)
    add_sweep(tmp_path, "second", ["nb", "knn", "logistic", "svm"])
    predictions = predict_from_store(add_sweep(tmp_path, "third", ["nb", "logistic"]))
    assert sorted(predictions.classifier) == sorted(SLOPES)
    assert predictions.classifier[0] == "logistic"
    assert predictions.chance_best.sum() == pytest.approx(1)
    assert NoticeCode.STORE_PARTLY_USED in get_notice_codes(predictions)


def test_predict_pools_small_sweeps_and_warns_of_omitted_classifiers(tmp_path):
    add_sweep(tmp_path, "first", ["nb", "logistic", "tree"], 5)
    predictions = predict_from_store(add_sweep(tmp_path, "second", ["nb", "logistic", "svm"], 5))
    assert sorted(predictions.classifier) == ["logistic", "nb"]
    assert NoticeCode.CLASSIFIERS_NOT_PREDICTED in get_notice_codes(predictions)


@pytest.mark.parametrize("method", ["learned", "neighbours"])
@pytest.mark.parametrize("is_informative", [False, True])
def test_predict_warns_if_predictor_does_not_beat_mean_profile(method, is_informative, tmp_path):
    store = add_sweep(tmp_path, "first", FIRST_CLASSIFIERS, is_informative=is_informative)
    notice_codes = get_notice_codes(predict_from_store(store, method))
    assert (NoticeCode.WEAK_RECOMMENDATION in notice_codes) != is_informative


def test_sweep_option_selects_what_predict_and_competence_learn_from(tmp_path):
    add_sweep(tmp_path, "first", ["nb", "knn", "logistic"])
    store = add_sweep(tmp_path, "second", ["nb", "logistic", "svm"])
    predictions = dmrun.predict(*make_blobs(60), store=store, sweep="second")
    assert sorted(predictions.classifier) == ["logistic", "nb", "svm"]

    regressions = dmrun.competence(store, regression=True)
    assert sorted(regressions.classifier) == ["logistic", "nb"]
    assert get_notice_codes(regressions) == [NoticeCode.STORE_PARTLY_USED]
    regressions = dmrun.competence(store, sweep="first", regression=True)
    assert sorted(regressions.classifier) == ["knn", "logistic", "nb"]
    with pytest.raises(dmrun.InputError, match="Did you mean 'first'"):
        dmrun.competence(store, sweep="frist")


@pytest.mark.parametrize(
    "options", [{"sweep": "a"}, {"measures": {"a": len}}, {"estimator": "sklearn.svm:SVR"}]
)
def test_predict_rejects_store_options_without_store(options):
    with pytest.raises(dmrun.InputError, match="requires `store`"):
        dmrun.predict("iris", **options)
