-- The tables of `ResultIndex`. A key identifies a dataset or a unit across plans, by its names.
CREATE TABLE results AS
SELECT 0 AS store_index, 0 AS file_index, 0::BIGINT AS file_row_number, {result_columns}
FROM no_results;

CREATE TABLE plan_datasets (
    plan_index INTEGER, dataset_key UHUGEINT, experiment VARCHAR, dataset VARCHAR,
    dataset_id VARCHAR, class_names VARCHAR[], setting BIGINT, generator VARCHAR,
    source_file VARCHAR, params VARCHAR
);

-- Every row with a unit_id needs results, but the views show only units and their fallbacks.
CREATE TABLE plan_units (
    plan_index INTEGER, unit_key UHUGEINT, entry VARCHAR, experiment VARCHAR, kind VARCHAR,
    name VARCHAR, unit_id VARCHAR, scale VARCHAR, metric VARCHAR, method VARCHAR, fallback VARCHAR,
    fallback_position INTEGER
);

CREATE TABLE plan_metadata (
    plan_index INTEGER, entry VARCHAR, spec VARCHAR, source_file VARCHAR, params VARCHAR,
    sketch BIGINT[]
);
