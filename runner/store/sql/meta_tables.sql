-- The tables of the meta step.
CREATE TABLE raw_weights (
    sweep VARCHAR, measure VARCHAR, weight BIGINT, neighbours_weight BIGINT, neighbours_power BIGINT,
    p_value DOUBLE
);
CREATE TABLE raw_predictions (
    sweep VARCHAR, experiment VARCHAR, dataset VARCHAR, method VARCHAR, split VARCHAR,
    classifier VARCHAR, error DOUBLE, predicted DOUBLE, nearest VARCHAR
);
CREATE TABLE raw_meta_scores (
    sweep VARCHAR, method VARCHAR, split VARCHAR, pearson DOUBLE, spearman DOUBLE, mae DOUBLE,
    regret DOUBLE, n_sets BIGINT, n_tied BIGINT, n_unfinished BIGINT
);
CREATE TABLE raw_comparisons (
    sweep VARCHAR, measure_set VARCHAR, baseline VARCHAR, score VARCHAR, difference DOUBLE,
    low DOUBLE, high DOUBLE, n_sets BIGINT
);
CREATE TABLE raw_contributions (
    sweep VARCHAR, measure VARCHAR, target VARCHAR, contribution DOUBLE, low DOUBLE, high DOUBLE,
    p_value DOUBLE, p_adjusted DOUBLE, redundant_with VARCHAR, n_families BIGINT
);
