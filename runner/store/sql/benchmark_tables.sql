-- The tables that compare classifiers across datasets.
CREATE TABLE raw_tests (
    sweep VARCHAR, test VARCHAR, metric VARCHAR, against VARCHAR, classifier VARCHAR,
    against_mean DOUBLE, mean DOUBLE, wins BIGINT, ties BIGINT, losses BIGINT, n BIGINT,
    statistic DOUBLE, p_value DOUBLE, p_holm DOUBLE, verdict VARCHAR, against_failures BIGINT,
    failures BIGINT, against_published BOOLEAN DEFAULT false, published BOOLEAN DEFAULT false
);
CREATE TABLE raw_leaderboard (
    sweep VARCHAR, classifier VARCHAR, published BOOLEAN, mean_rank DOUBLE, mean_rank_low DOUBLE,
    mean_rank_high DOUBLE, elo DOUBLE, elo_low DOUBLE, elo_high DOUBLE, ratio DOUBLE,
    ratio_low DOUBLE, ratio_high DOUBLE, reference VARCHAR, metric VARCHAR, n BIGINT,
    failures BIGINT, fallbacks BIGINT, missing BIGINT, fit_seconds DOUBLE, predict_seconds DOUBLE
);
