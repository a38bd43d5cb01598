"""Model format 1: the stored name of each record type and field.

The strings on the left of each mapping are the file format and must never change. The classes and
attribute names on the right can be renamed freely. A reader ignores unknown fields, so an optional
field of plain containers can be added. Any other change requires a new `MODEL_FORMAT_VERSION` and
a migration from the previous format.
"""

from typing import NamedTuple

from dmrun.datasets.dataset import InputSchema, SourceLayout
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.models.gaussian import GaussianModel
from dmrun.learning.models.gaussian_mixture import MixtureComponents
from dmrun.learning.models.kernel_ridge import KernelRidgeModel
from dmrun.learning.models.knn import KnnModel
from dmrun.learning.models.linear_model.additive import AdditiveModel, CosineBasis
from dmrun.learning.models.linear_model.linear import LinearModel
from dmrun.learning.models.mlp import MlpModel
from dmrun.learning.models.pipeline import BlendedModel, FittedPipeline
from dmrun.learning.models.svm.rbf_svm import SvmModel
from dmrun.learning.models.tree.binning import BinMapper
from dmrun.learning.models.tree.decision_tree import DecisionTreeModel
from dmrun.learning.models.tree.ensemble import (
    GradientBoostingModel,
    RandomForestModel,
    TreeEnsemble,
    TreeNodes,
)
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.preprocessing.encoding import DenseEncoder
from dmrun.learning.preprocessing.feature_table import ColumnFormat, Feature
from dmrun.learning.preprocessing.input_formats import FeatureTransformer, SparseOneHotEncoder
from dmrun.learning.preprocessing.scaling import Scaler
from dmrun.learning.preprocessing.target_encoding import (
    InteractionTargetEncoder,
    NaiveBayesTextEncoder,
    TargetEncoder,
)
from dmrun.learning.preprocessing.text_features import TfidfEncoder
from dmrun.serialization.model_artifact import ModelArtifact


class RecordSchema(NamedTuple):
    """The class of a stored record, and the attribute name for each stored field name.

    A field in `optional_fields` is absent from the file if its attribute is None.
    """

    record_type: type
    attribute_names: dict[str, str]
    optional_fields: tuple[str, ...] = ()


# An optional field of "Trained" that replaces "labels", with the output of `encode_label`.
TYPED_LABELS_FIELD = "typed_labels"

RECORD_SCHEMAS: dict[str, RecordSchema] = {
    "Trained": RecordSchema(
        ModelArtifact,
        {
            "name": "classifier_name",
            "model": "model",
            "settings": "params",
            "reading": "input_schema",
            "classes": "class_names",
            "labels": "class_labels",
            "positive": "positive_class_index",
            "options": "options",
            "errors": "scores",
            "on_test": "is_scored_on_test_data",
            "note": "score_note",
            "notices": "notices",
            "warnings": "estimate_warnings",
            "parameters": "estimator_params",
        },
        optional_fields=("warnings", "parameters"),
    ),
    "Errors": RecordSchema(
        Scores,
        {
            "error": "error",
            "best_cv_error": "best_cv_error",
            "balanced_error": "balanced_error",
            "low": "low",
            "high": "high",
            "majority_error": "majority_error",
            "baseline": "baseline",
            "auc": "auc",
            "average_precision": "average_precision",
            "log_loss": "log_loss",
            "brier": "brier",
            "f1": "f1",
            "mcc": "mcc",
            "rows_used": "rows_used",
            "settings": "settings",
            "fold_rows": "fold_rows",
            "fold_errors": "fold_errors",
            "cv_estimate": "cv_estimate",
        },
    ),
    "Options": RecordSchema(
        EvaluationOptions,
        {
            "metric": "metric",
            "weighting": "weighting",
            "scale": "scale",
            "distance": "distance",
            "folds": "folds",
            "inner_folds": "inner_folds",
            "stratify": "stratify",
            "seed": "seed",
            "time_limit": "time_limit",
        },
        optional_fields=("inner_folds",),
    ),
    "Reading": RecordSchema(InputSchema, {"features": "features", "origin": "source_layout"}),
    "Origin": RecordSchema(
        SourceLayout,
        {
            "columns": "column_names",
            "features": "feature_indices",
            "label": "target_index",
            "identifiers": "identifier_indices",
            "empty_rows": "empty_row_offsets",
            "splitting": "split_column_indices",
            "named": "has_header",
            "sparse": "is_sparse",
        },
    ),
    "Feature": RecordSchema(
        Feature,
        {
            "name": "name",
            "kind": "kind",
            "levels": "levels",
            "notation": "column_format",
            "calendar_cycle": "calendar_cycle",
        },
        optional_fields=("calendar_cycle",),
    ),
    "Notation": RecordSchema(
        ColumnFormat,
        {
            "decimal_mark": "decimal_mark",
            "guessed": "is_decimal_mark_ambiguous",
            "unit": "unit",
            "day_first": "is_day_first",
            "low": "min_value",
            "high": "max_value",
            "whole": "is_integer",
            "sentinels": "sentinel_values",
            "date_notation": "date_notation",
            "time_zone": "time_zone",
        },
        optional_fields=("sentinels", "date_notation", "time_zone"),
    ),
    "Transformer": RecordSchema(
        FeatureTransformer,
        {
            "encoder": "encoder",
            "parts": "high_cardinality_encoders",
            "screened": "selected_column_indices",
        },
    ),
    "Encoder": RecordSchema(
        DenseEncoder,
        {
            "features": "features",
            "fill": "fill_values",
            "source": "source_feature_indices",
            "content": "column_codes",
            "scaling": "scaler",
        },
    ),
    "Scaling": RecordSchema(
        Scaler,
        {
            "scale": "method",
            "summary": "column_statistics",
            "stretched": "scaled_mask",
            "n_rows": "row_count",
        },
    ),
    "Indicators": RecordSchema(
        SparseOneHotEncoder, {"feature": "feature_index", "n_levels": "level_count"}
    ),
    "Words": RecordSchema(
        TfidfEncoder,
        {
            "feature": "feature_index",
            "terms": "terms",
            "weights": "idf",
            "tokenizer": "tokenizer_version",
        },
        optional_fields=("tokenizer",),
    ),
    "LevelScores": RecordSchema(TargetEncoder, {"feature": "feature_index", "table": "encodings"}),
    "CombinationScores": RecordSchema(
        InteractionTargetEncoder,
        {
            "features": "feature_indices",
            "known": "training_level_counts",
            "combinations": "combination_keys",
            "table": "encodings",
        },
    ),
    "WordScores": RecordSchema(
        NaiveBayesTextEncoder, {"words": "tfidf_encoder", "evidence": "term_log_probabilities"}
    ),
    "FinalModel": RecordSchema(
        FittedPipeline,
        {
            "transformer": "transformer",
            "model": "model",
            "gives": "score_type",
            "slope": "calibration_slope",
        },
    ),
    "BlendedModel": RecordSchema(
        BlendedModel,
        {
            "members": "members",
            "weights": "weights",
            "power": "inverse_temperature",
            "doubt": "smoothing",
        },
    ),
    "Linear": RecordSchema(LinearModel, {"slopes": "coefficients", "intercepts": "intercepts"}),
    "Additive": RecordSchema(AdditiveModel, {"curves": "basis", "linear": "linear_model"}),
    "Curves": RecordSchema(
        CosineBasis, {"knots": "knots", "ranks": "knot_ranks", "waves": "term_counts"}
    ),
    "Network": RecordSchema(
        MlpModel,
        {"parameters": "parameters", "hidden": "hidden_unit_count", "n_classes": "class_count"},
    ),
    "Tree": RecordSchema(
        DecisionTreeModel,
        {
            "children": "children",
            "column": "feature_index",
            "threshold": "threshold",
            "gaps_go_left": "missing_go_to_left",
            "answering": "pruned_leaf_index",
            "shares": "class_probabilities",
            "sizes": "row_counts",
        },
    ),
    "Neighbours": RecordSchema(
        KnnModel,
        {
            "X": "X",
            "y": "y",
            "weights": "sample_weights",
            "n_classes": "class_count",
            "k": "neighbour_count",
        },
    ),
    "SupportVectors": RecordSchema(
        SvmModel,
        {
            "X": "support_vectors",
            "starts": "class_offsets",
            "weights": "dual_coefficients",
            "biases": "intercepts",
            "gamma": "gamma",
        },
    ),
    "KernelRidge": RecordSchema(
        KernelRidgeModel,
        {
            "stretch": "feature_scales",
            "points": "X_scaled",
            "weights": "dual_coefficients",
            "intercepts": "intercepts",
        },
    ),
    "GaussianModel": RecordSchema(
        GaussianModel,
        {"n_classes": "class_count", "parts": "class_mixtures", "axes": "projection_axes"},
    ),
    "Mixture": RecordSchema(
        MixtureComponents,
        {"means": "means", "whiteners": "precision_factors", "log_scales": "log_coefficients"},
    ),
    "BoostedTrees": RecordSchema(
        GradientBoostingModel, {"trees": "trees", "intercepts": "intercepts"}
    ),
    "Forest": RecordSchema(RandomForestModel, {"trees": "trees", "class_weights": "class_weights"}),
    "BinnedTrees": RecordSchema(
        TreeEnsemble,
        {"bins": "bin_mapper", "nodes": "nodes", "roots": "root_indices", "values": "node_values"},
    ),
    "Nodes": RecordSchema(
        TreeNodes, {"column": "feature_index", "rule": "split_rule", "left_child": "left_child"}
    ),
    "Bins": RecordSchema(BinMapper, {"edges": "edges", "is_category": "is_categorical"}),
}
