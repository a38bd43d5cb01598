"""A multilayer perceptron, with successive halving over its size and its number of steps."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dmrun.learning.classifiers.hyperparameters import Hyperparameter
from dmrun.learning.classifiers.registry import SMALL_FEATURE_LIMIT, register_classifier
from dmrun.learning.model_selection.correction_factors import LARGE_SEARCH_HIDDEN_OPTIMISM
from dmrun.learning.model_selection.split_view import SplitView, map_views
from dmrun.learning.model_selection.trials import Params, TrialHistory
from dmrun.learning.models.base import ScoredPredictions, predict_from_scores
from dmrun.learning.models.mlp import (
    MlpModel,
    TiledBatch,
    build_input_tiles,
    build_tiled_batch,
    build_weight_decays,
    compute_logits,
    initialize_parameters,
    minimize_loss,
)


class HalvingStage(NamedTuple):
    """The cumulative number of optimizer steps, and the number of layer sizes that are trained."""

    total_steps: int
    candidate_count: int


HIDDEN_LAYER_SIZES = (10, 5, 2, 3, 4, 6, 7, 8, 9)
HALVING_STAGES = (
    HalvingStage(total_steps=12, candidate_count=9),
    HalvingStage(total_steps=36, candidate_count=4),
    HalvingStage(total_steps=100, candidate_count=2),
    HalvingStage(total_steps=250, candidate_count=1),
)
WEIGHT_DECAY = 0.1


def _build_training_batch(view: SplitView, tiles: np.ndarray, train_mask: np.ndarray) -> TiledBatch:
    return build_tiled_batch(tiles, view.y, view.row_weights * train_mask)


def _initialize_network(view: SplitView, layer_size: int) -> np.ndarray:
    rng = view.create_rng(layer_size)
    return initialize_parameters(rng, view.X.shape[1], layer_size, view.class_count)


def _train_network(
    view: SplitView, parameters: np.ndarray, layer_size: int, batch: TiledBatch, step_count: int
) -> None:
    """Update `parameters` in place with `step_count` steps of a new optimizer."""
    weight_decays = build_weight_decays(
        parameters, layer_size, batch.tiles.shape[1], WEIGHT_DECAY / view.row_count
    )
    minimize_loss(parameters, layer_size, view.class_count, batch, weight_decays, step_count)


def _split_into_stages(total_steps: int) -> list[int]:
    """Return the number of steps of each stage, up to `total_steps` in all."""
    stops = [stage.total_steps for stage in HALVING_STAGES if stage.total_steps < total_steps]
    return np.diff([0, *stops, total_steps]).tolist()


def _select_layer_sizes(loss_by_size: dict[int, float], candidate_count: int) -> list[int]:
    """Return the `candidate_count` layer sizes that continue to the next stage."""
    # The largest network converges slowest, so it is retained unless only one size remains.
    retained_size = max(HIDDEN_LAYER_SIZES) if candidate_count > 1 else None
    ranking = sorted(loss_by_size, key=lambda size: (size != retained_size, loss_by_size[size]))
    return ranking[:candidate_count]


def _search_layer_size(views: list[SplitView], trials: TrialHistory) -> None:
    splits = trials.problem.splits
    tiles_by_split = map_views(views, lambda view: build_input_tiles(view.X))
    training_batches = [
        _build_training_batch(view, tiles, split.train_mask)
        for view, tiles, split in zip(views, tiles_by_split, splits)
    ]
    test_tiles = [
        build_input_tiles(view.X[split.test_indices]) for view, split in zip(views, splits)
    ]
    parameters_by_size = {
        layer_size: np.tile(_initialize_network(views[0], layer_size), (len(splits), 1))
        for layer_size in HIDDEN_LAYER_SIZES
    }
    step_counts = _split_into_stages(HALVING_STAGES[-1].total_steps)
    # Racing can prune a trial, so different splits can be at different stages.
    completed_stages = {layer_size: [0] * len(splits) for layer_size in HIDDEN_LAYER_SIZES}

    def predict_split(layer_size: int, stage_index: int, split_index: int) -> ScoredPredictions:
        view = views[split_index]
        parameters = parameters_by_size[layer_size][split_index]
        for step_count in step_counts[completed_stages[layer_size][split_index] : stage_index + 1]:
            _train_network(view, parameters, layer_size, training_batches[split_index], step_count)
        completed_stages[layer_size][split_index] = stage_index + 1
        logits = compute_logits(parameters, layer_size, view.class_count, test_tiles[split_index])
        return predict_from_scores(logits[: len(splits[split_index].test_indices)])

    loss_by_size: dict[int, float] = dict.fromkeys(HIDDEN_LAYER_SIZES, np.inf)
    for stage_index, stage in enumerate(HALVING_STAGES):
        if trials.is_exhaustive:
            layer_sizes = list(HIDDEN_LAYER_SIZES)
        else:
            layer_sizes = _select_layer_sizes(loss_by_size, stage.candidate_count)
        previous_min_loss = min(loss_by_size.values())
        loss_by_size = {}
        for layer_size in layer_sizes:
            params = {"hidden": layer_size, "steps": stage.total_steps}
            trial = trials.race_trial(params, partial(predict_split, layer_size, stage_index))
            trial.models.build_timing_model = partial(
                MlpModel, parameters_by_size[layer_size][0], layer_size, views[0].class_count
            )
            loss_by_size[layer_size] = trial.loss
        has_plateaued = stage_index > 1 and min(loss_by_size.values()) >= previous_min_loss
        if trials.best_trial.loss == 0 or has_plateaued:
            break


def _fit_mlp(view: SplitView, train_mask: np.ndarray, params: Params) -> MlpModel:
    layer_size = params["hidden"]
    batch = _build_training_batch(view, build_input_tiles(view.X), train_mask)
    parameters = _initialize_network(view, layer_size)
    for step_count in _split_into_stages(params["steps"]):
        _train_network(view, parameters, layer_size, batch, step_count)
    return MlpModel(parameters, layer_size, view.class_count)


def _compute_row_limit(column_count: int, class_count: int) -> float:
    return 8e6 / (column_count + 3 * class_count + 15)


def _estimate_seconds(row_count: int, column_count: int, class_count: int) -> float:
    return 0.01 + 2e-6 * row_count * (column_count + 3 * class_count + 15)


register_classifier(
    "mlp",
    "A neural network with one hidden layer; 2 to 10 hidden units",
    display_name="Neural network",
    fit_model=_fit_mlp,
    score_type="logits",
    search_function=_search_layer_size,
    residual_optimism=LARGE_SEARCH_HIDDEN_OPTIMISM,
    max_features=SMALL_FEATURE_LIMIT,
    version=3,
    row_limit_function=_compute_row_limit,
    runtime_function=_estimate_seconds,
    hyperparameters={
        "hidden": Hyperparameter(int, 10, 1, 1000),
        "steps": Hyperparameter(int, 100, 1, 100_000),
    },
)
