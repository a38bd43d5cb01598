import numpy as np
import pandas as pd

from dmrun.runner.meta.instance_space import InstanceSpaceData, compute_instance_space_tables


def compute_tables(normal_scores, losses, group_indices):
    dataset_keys = pd.DataFrame({"experiment": "a", "dataset": range(len(group_indices))})
    data = InstanceSpaceData(
        dataset_keys,
        group_indices,
        pd.DataFrame(normal_scores).add_prefix("m"),
        pd.DataFrame(losses).add_prefix("c"),
    )
    return compute_instance_space_tables(data)


def test_axes_load_on_the_two_informative_measures():
    scores = np.random.default_rng(0).normal(size=(400, 12))
    relative_losses = scores[:, [3, 7]] @ [[1, -0.5, -0.5], [0, 0.9, -0.9]]
    tables = compute_tables(scores, 0.3 + 0.05 * relative_losses, np.arange(400))
    axes = pd.DataFrame(tables["map_axes"]).set_index("measure")
    assert set(np.hypot(axes.x, axes.y).nlargest(2).index) == {"m3", "m7"}
    regions = pd.DataFrame(tables["map_regions"])
    assert (regions.precision > 0.9).all()
    assert (regions.base_rate < 0.45).all()


def test_region_precision_is_not_inflated_by_repeats_of_one_file():
    rng = np.random.default_rng(0)
    group_indices = np.arange(600) // 10
    scores = rng.normal(size=(60, 30))[group_indices]
    random_losses = rng.random((60, 3))[group_indices]
    tables = compute_tables(scores, random_losses, group_indices)
    regions = pd.DataFrame(tables["map_regions"]).query("n > 0")
    assert regions.n.sum() == 60
    assert np.average(regions.precision, weights=regions.n) < 0.48


def test_best_column_lists_all_tied_classifiers():
    scores = np.random.default_rng(0).normal(size=(20, 3))
    tables = compute_tables(scores, np.zeros((20, 2)), np.arange(20))
    assert {point["best"] for point in tables["map_points"]} == {"c0, c1"}
