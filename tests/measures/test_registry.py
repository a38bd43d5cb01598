import dataclasses
import sys

import pytest

import dmrun
from dmrun import measures
from dmrun.measures import MEASURES, complexity, registry
from dmrun.measures.registry import register_measure
from tests.support.helpers import make_blobs, make_measure_context

# The registration order of dmrun 0.2.0, which determines the order of output rows and columns.
RELEASED_MEASURE_ORDER = """
    output_noise neighbour_distance_ratio loo_1nn_error intra_extra_ratio neighbour_error
    local_set_complexity nn_nonlinearity neighbour_nonlinearity landmark_stump landmark_tree
    landmark_nb landmark_gauss landmark_mixture landmark_forest landmark_smooth_kernel
    landmark_sharp_kernel landmark_5nn landmark_25nn landmark_logistic landmark_additive
    landmark_boosting landmark_logistic_ranking landmark_additive_ranking landmark_boosting_ranking
    curvature interaction_strength cluster_count strongest_correlation skewed_share idle_share
    flipped_labels bend_saving product_saving locality_saving selection_saving rank_saving
    correlation_saving variance_saving covariance_saving n_features n_samples n_classes sparseness
    samples_per_feature features_per_sample components_per_sample component_ratio log_density
    class_balance class_imbalance binary_features categorical_share missing_share duplicate_share
    intrinsic_dim intrinsic_dim_ratio feature_noise class_entropy feature_entropy
    mutual_information noise_to_signal equivalent_features fisher_ratio fisher_ratio_multiclass
    inverse_fisher_ratio overlap_volume overlap_volume_sum feature_efficiency best_feature_overlap
    collective_overlap overlap_fraction input_noise largest_class_error smallest_class_depth
    modal_share class_constant_share variance_contrast independent_bound best_feature_information
    neighbourhood_impurity neighbourhood_brier independent_share graph_sparsity graph_openness
    hub_scarcity boundary_fraction borderline_fraction linear_error linear_error_spread
    lp_error_distance lp_error_rate lp_nonlinearity svm_error_distance svm_error_rate
    svm_nonlinearity bhattacharyya chernoff mahalanobis matusita bhattacharyya_upper_bound
    bhattacharyya_lower_bound chernoff_upper_bound mahalanobis_upper_bound
    inverse_directional_fisher sphere_fraction sphere_size large_sphere_fraction
    boundary_complexity scale_variation covering_balls hypersphere_fraction correlation
    non_normality covariance_heterogeneity sparseness_ratio feature_sd_spread skewness kurtosis
    canonical_correlation canonical_share
"""
NEW_MODULE_SOURCE = '''
from dmrun.measures.registry import register_measure

@register_measure("extra", "maximum feature value")
def max_value(context):
    """The maximum of X."""
    return context.X.max()
'''


@pytest.fixture
def isolated_registry(monkeypatch):
    """A copy of `MEASURES` that receives this test's registrations."""
    monkeypatch.setattr(registry, "MEASURES", dict(MEASURES))
    return registry.MEASURES


def register_constant_measure(name, symbols, value=1.0):
    def get_value(context):
        return value

    get_value.__name__ = name
    register_measure(symbols, "a constant")(get_value)


def test_released_measures_retain_registration_order():
    expected = RELEASED_MEASURE_ORDER.split()
    assert [name for name in MEASURES if name in expected] == expected


def test_new_module_in_subpackage_is_registered_last(isolated_registry, monkeypatch, tmp_path):
    (tmp_path / "additional.py").write_text(NEW_MODULE_SOURCE)
    monkeypatch.setattr(complexity, "__path__", [*complexity.__path__, str(tmp_path)])
    measures._import_measure_modules()
    del sys.modules[complexity.additional.__name__], complexity.additional
    assert list(isolated_registry) == [*MEASURES, "max_value"]
    assert isolated_registry["max_value"].formula == "The maximum of X."


@pytest.mark.parametrize(
    ("name", "symbols", "message_pattern"),
    [
        ("fisher_ratio", "extra", r"'fisher_ratio'.*feature_overlap\.fisher_ratio"),
        ("Fisher_Ratio", "extra", r"'Fisher_Ratio'.*'fisher_ratio'"),
        ("constant", "review.N1", r"'review\.N1'.*boundary_fraction"),
        ("constant", "review.n1", r"'review\.N1'.*boundary_fraction"),
        ("landmarks", "extra", r"'landmarks'.*group"),
        ("all", "extra", r"'all'.*group"),
        ("constant", "reveiw.X1", r"unknown group 'reveiw'"),
    ],
)
def test_register_measure_rejects_ambiguous_registration(
    name, symbols, message_pattern, isolated_registry
):
    with pytest.raises(ValueError, match=message_pattern):
        register_constant_measure(name, symbols)
    assert isolated_registry == MEASURES
    register_constant_measure("constant", "review.X1")
    assert isolated_registry.keys() - MEASURES.keys() == {"constant"}


def test_measure_raises_on_non_finite_value(isolated_registry):
    register_constant_measure("constant", "extra", value=float("inf"))
    with pytest.raises(ArithmeticError, match=r"constant.*inf"):
        isolated_registry["constant"](make_measure_context(*make_blobs()))


def test_measure_subsamples_above_row_limit_and_adds_note():
    context = make_measure_context(*make_blobs(3000))
    full_result = MEASURES["loo_1nn_error"](context)
    sampled_result = dataclasses.replace(MEASURES["loo_1nn_error"], max_rows=300)(context)
    assert full_result.note is None
    assert sampled_result.note == "on a stratified sample of 300 rows"
    assert sampled_result.value == pytest.approx(full_result.value, abs=0.08)


def test_group_name_selects_all_its_measures():
    assert len(dmrun.measure("iris", only="lorena")) == 22


def test_symbol_without_group_prefix_raises_with_candidates():
    with pytest.raises(dmrun.InputError, match=r"thesis\.N1\b[^;]*input_noise") as error_info:
        dmrun.measure("iris", only="N1")
    assert error_info.match(r"review\.N1\b[^;]*boundary_fraction")


def test_misspelled_measure_name_raises_with_suggestion():
    with pytest.raises(dmrun.InputError, match=r"'fisher_rato'.*'fisher_ratio'"):
        dmrun.measure("iris", only="fisher_rato")
