-- The tables that derived files are loaded into. A table is empty if the store has no such files.
CREATE TABLE raw_findings (
    sweep VARCHAR, finding VARCHAR, section VARCHAR, claim VARCHAR, effect_of VARCHAR,
    effect DOUBLE, low DOUBLE, high DOUBLE, verdict VARCHAR, n BIGINT, n_unfinished BIGINT
);
CREATE TABLE raw_map_points (
    sweep VARCHAR, experiment VARCHAR, dataset VARCHAR, x DOUBLE, y DOUBLE, region VARCHAR,
    best VARCHAR
);
CREATE TABLE raw_map_regions (
    sweep VARCHAR, classifier VARCHAR, n BIGINT, precision DOUBLE, base_rate DOUBLE
);
CREATE TABLE raw_map_axes (sweep VARCHAR, measure VARCHAR, x DOUBLE, y DOUBLE);
