import numpy as np
import pytest

from dmrun.runner.meta.atlas import tables
from dmrun.runner.meta.atlas.pretrained import get_predictor_input_names, load_pretrained_ensemble
from dmrun.runner.meta.metrics import predict_mean_profile
from dmrun.runner.meta.predictors.kernel_ridge import KernelRidgePredictor
from tests.support.prediction_accuracy import compute_scores_by_file, get_scored_dataset_mask

# The components whose values changed after the atlas was built. A rebuild empties this set.
STALE_COMPONENTS = {
    "blend",
    "landmark_additive_ranking",
    "landmark_boosting_ranking",
    "landmark_logistic_ranking",
    "scoring",
    "splitting",
    "strongest_correlation",
}


def test_atlas_matches_current_versions_except_stale_components(monkeypatch):
    message = "Rebuild the atlas; see docs/prediction.md."
    assert set(tables.find_outdated_components()) == STALE_COMPONENTS, message
    monkeypatch.setattr(tables, "TRANSFORM_VERSION", tables.TRANSFORM_VERSION + 1)
    assert set(tables.find_outdated_components()) == STALE_COMPONENTS | {"transforms"}


def test_atlas_is_small_and_credits_every_file():
    assert tables.load_atlas_files().source.notna().all()
    assert sum(path.stat().st_size for path in tables.ATLAS_DIRECTORY.iterdir()) < 10e6
    assert len(tables.load_atlas()) > 4000
    assert tables.load_original_datasets().metadata.file.is_unique


@pytest.mark.parametrize("use_landmarks", [True, False])
def test_predictor_inputs_include_landmarks_only_when_requested(use_landmarks):
    input_names = get_predictor_input_names("error", use_landmarks=use_landmarks)
    assert any(map(tables.is_landmark, input_names)) == use_landmarks


@pytest.mark.slow
@pytest.mark.parametrize("use_landmarks", [True, False])
def test_pretrained_ensemble_matches_refit_on_bundled_atlas(use_landmarks):
    ensemble = load_pretrained_ensemble("error", use_landmarks=use_landmarks)
    assert ensemble.input_names == get_predictor_input_names("error", use_landmarks=use_landmarks)
    train = ensemble.meta_dataset.select_by_mask(ensemble.fold_indices != 0)
    test = ensemble.meta_dataset.select_by_mask(ensemble.fold_indices == 0)
    refit_errors = KernelRidgePredictor(train, ensemble.input_names).predict_errors(test.measures)
    pretrained_errors = ensemble.predict_errors(test.measures, [test.metadata.family[0]])
    max_difference = np.abs(refit_errors - pretrained_errors).max()
    assert max_difference < 0.003, "Run python -m dmrun.runner.build_atlas --refit."


@pytest.mark.slow
def test_out_of_fold_predictions_outperform_cross_validation_and_mean_profile():
    ensemble = load_pretrained_ensemble("error", use_landmarks=True)
    scored_mask = get_scored_dataset_mask(ensemble.meta_dataset, "error")
    test = ensemble.meta_dataset.select_by_mask(scored_mask)
    folds = ensemble.fold_indices[scored_mask]
    predicted_errors = np.empty(test.errors.shape)
    for fold in np.unique(folds):
        fold_datasets = test.select_by_mask(folds == fold)
        predicted_errors[folds == fold] = ensemble.predict_errors(
            fold_datasets.measures, [fold_datasets.metadata.family[0]]
        )
    families = test.metadata.family.to_numpy(str)
    baseline_errors = predict_mean_profile(test.errors.to_numpy(), families)
    predictor_scores = compute_scores_by_file(test, predicted_errors).mean()
    cv_scores = compute_scores_by_file(test, test.cv_estimates).mean()
    baseline_scores = compute_scores_by_file(test, baseline_errors).mean()
    assert predictor_scores.pearson > cv_scores.pearson > baseline_scores.pearson + 0.15
    assert predictor_scores.regret < 0.7 * baseline_scores.regret
