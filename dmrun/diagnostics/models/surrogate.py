"""An inexpensive surrogate of the blend, for tests that must retrain it."""

import numpy as np

from dmrun.learning.classifiers.blend import BlendCandidate, BlendTrials
from dmrun.learning.model_selection.splits import Split
from dmrun.learning.models.pipeline import BlendedModel, apply_temperature_scaling
from dmrun.learning.preprocessing.feature_table import FeatureTable

SURROGATE_MEMBER_COUNT = 2


class SurrogateBlend:
    """The two classifiers with the largest weights in a blend.

    Each uses the hyperparameters that have the largest weight in the blend, with no new search.

    Parameters
    ----------
    trials : BlendTrials
        The fitted blend.

    Attributes
    ----------
    weight_by_classifier : dict of str to float
        The total weight of every classifier in the full blend.
    members : list of BlendCandidate
        The selected members.
    member_weights : ndarray of shape (member_count,)
        Their weights, which sum to 1.
    """

    def __init__(self, trials: BlendTrials) -> None:
        self.problem = trials.problem
        self.blend_params = trials.blend_params

        weights: dict[str, float] = {}
        top_member_by_classifier: dict[str, BlendCandidate] = {}
        for member, weight in zip(trials.members, trials.blend_params.weights):
            name = member.classifier_spec.name
            weights[name] = weights.get(name, 0) + weight
            top_member_by_classifier.setdefault(name, member)
        self.weight_by_classifier = weights

        selected_names = sorted(weights, key=lambda name: -weights[name])[:SURROGATE_MEMBER_COUNT]
        selected_weights = [weights[name] for name in selected_names]
        self.members = [top_member_by_classifier[name] for name in selected_names]
        self.member_weights = np.array(selected_weights) / sum(selected_weights)

    def compute_out_of_fold_probabilities(self) -> np.ndarray:
        """Return the surrogate's probabilities for the test rows of every split."""
        member_probabilities = [member.probabilities for member in self.members]
        mean_probabilities = np.tensordot(self.member_weights, member_probabilities, 1)
        params = self.blend_params
        return apply_temperature_scaling(
            mean_probabilities, params.inverse_temperature, params.smoothing
        )

    def train_model(self, train_mask: np.ndarray) -> BlendedModel:
        """Train the members on the rows that `train_mask` selects."""
        models = self.problem.map_training(
            lambda member: member.fit_pipeline(train_mask), self.members
        )
        params = self.blend_params
        return BlendedModel(
            tuple(models), self.member_weights, params.inverse_temperature, params.smoothing
        )

    def predict_probabilities(self, model: BlendedModel, values: np.ndarray) -> np.ndarray:
        """Return the probabilities of `model` for `values`, of shape (row_count, feature_count)."""
        table = FeatureTable(values, self.problem.labelled_data.features)
        return model.predict(table).probabilities

    def get_first_splits(self, test_row_count: int, max_split_count: int) -> list[Split]:
        """Return the first splits that test `test_row_count` rows, up to `max_split_count`."""
        split_slices = self.problem.held_out.split_slices[:max_split_count]
        split_count = sum(split_slice.start < test_row_count for split_slice in split_slices)
        return self.problem.splits[:split_count]
