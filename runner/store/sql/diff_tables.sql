-- Every compared sweep adds rows to these tables. Each *_row is a rowid, or -1 if there is none.
CREATE TABLE changes (
    sweep VARCHAR, change VARCHAR, metric VARCHAR, old DOUBLE, new DOUBLE, outcome VARCHAR,
    old_unit_row BIGINT, new_unit_row BIGINT, old_dataset_row BIGINT, new_dataset_row BIGINT,
    old_setting BIGINT, new_setting BIGINT, dataset_plan_index INTEGER, has_new_dataset_id BOOLEAN,
    old_run_id VARCHAR, new_run_id VARCHAR
);
CREATE TABLE unit_reasons (sweep VARCHAR, old_unit_row BIGINT, new_unit_row BIGINT, reason VARCHAR);
CREATE TABLE dataset_reasons (
    sweep VARCHAR, dataset_plan_index INTEGER, old_setting BIGINT, new_setting BIGINT,
    has_new_dataset_id BOOLEAN, reason VARCHAR
);
CREATE TABLE run_reasons (sweep VARCHAR, old_run_id VARCHAR, new_run_id VARCHAR, reason VARCHAR);

CREATE VIEW differences AS
SELECT sweep, datasets.experiment, dataset, kind, name, change, changes.metric, old, new,
       coalesce(
           nullif(concat_ws('; ', unit_reasons.reason, dataset_reasons.reason, outcome), ''),
           run_reasons.reason
       ) AS reason,
       datasets.rowid AS dataset_row, units.rowid AS unit_row
FROM changes
LEFT JOIN unit_reasons USING (sweep, old_unit_row, new_unit_row)
LEFT JOIN dataset_reasons USING (sweep, dataset_plan_index, old_setting, new_setting, has_new_dataset_id)
LEFT JOIN run_reasons USING (sweep, old_run_id, new_run_id)
JOIN plan_datasets AS datasets ON datasets.rowid = if(new_dataset_row < 0, old_dataset_row, new_dataset_row)
JOIN plan_units AS units ON units.rowid = if(new_unit_row < 0, old_unit_row, new_unit_row)
WHERE change NOT IN ('unchanged', 'pending');
