-- Classify each result that differs between old_state and new_state, which belong to the plans
-- $old_plan_index and $new_plan_index.
INSERT INTO changes
WITH pairs AS (
    SELECT dataset_key, unit_key, old_state.dataset_row, old_state.unit_row,
           new_state.unit_row AS new_state_unit_row,
           old_state.result_row AS old_result_row, new_state.result_row AS new_result_row
    FROM old_state FULL JOIN new_state USING (dataset_key, unit_key)
    WHERE old_state.result_row IS DISTINCT FROM new_state.result_row
), datasets AS (
    SELECT rowid AS dataset_row, * FROM plan_datasets
), units AS (
    SELECT rowid AS unit_row, * FROM plan_units
), planned_pairs AS (
    -- A result that a state lacks can be in its plan. An old result can be of a still earlier plan.
    SELECT old_result_row, new_result_row, old_dataset.plan_index AS dataset_plan_index,
           old_dataset.dataset_row AS old_dataset_row, new_dataset.dataset_row AS new_dataset_row,
           old_dataset.setting AS old_setting, new_dataset.setting AS new_setting,
           old_unit.unit_row AS old_unit_row, new_unit.unit_row AS new_unit_row,
           coalesce(new_unit.kind, old_unit.kind) AS kind,
           if(old_unit.metric != new_unit.metric, 'error', coalesce(new_unit.metric, old_unit.metric))
               AS tuned_metric,
           coalesce(old_dataset.dataset_id != new_dataset.dataset_id, false) AS has_new_dataset_id
    FROM pairs
    LEFT JOIN (FROM datasets WHERE plan_index = $new_plan_index) AS new_dataset USING (dataset_key)
    LEFT JOIN (FROM units WHERE plan_index = $new_plan_index AND entry = 'unit') AS new_planned_unit USING (unit_key)
    LEFT JOIN (FROM datasets WHERE plan_index = $old_plan_index) AS planned_dataset USING (dataset_key)
    LEFT JOIN (FROM units WHERE plan_index = $old_plan_index AND entry = 'unit') AS planned_unit USING (unit_key)
    LEFT JOIN datasets AS old_dataset
        ON old_dataset.dataset_row = coalesce(pairs.dataset_row, planned_dataset.dataset_row)
    LEFT JOIN units AS old_unit ON old_unit.unit_row = coalesce(pairs.unit_row, planned_unit.unit_row)
    LEFT JOIN units AS new_unit ON new_unit.unit_row = coalesce(new_state_unit_row, new_planned_unit.unit_row)
), result_pairs AS (
    -- Each step is a separate query, since DuckDB would expand an alias at each use within one.
    SELECT planned_pairs.*, old_result.run_id AS old_run_id, new_result.run_id AS new_run_id,
           old_result.failure IS NOT NULL AS had_failed, new_result.failure AS new_failure,
           coalesce(repairs.failure, old_result.failure) AS old_failure,
           old_result.hardness_digest != new_result.hardness_digest AS has_new_hardness,
           {value_columns},
           CASE WHEN kind = 'measure' THEN 'value'
                WHEN kind != 'classifier' THEN NULL
                WHEN tuned_metric = 'balanced' THEN 'balanced_error'
                WHEN tuned_metric IN ({score_names}) THEN tuned_metric ELSE 'error' END AS main_metric
    FROM planned_pairs
    LEFT JOIN results AS old_result ON old_result.rowid = old_result_row
    LEFT JOIN results AS new_result ON new_result.rowid = new_result_row
    LEFT JOIN repairs ON repairs.result_row = new_result_row
), compared_pairs AS (
    SELECT *, {changed_metric} AS changed_metric FROM result_pairs
), classified_pairs AS (
    SELECT *, coalesce(changed_metric, main_metric) AS shown_metric,
           CASE WHEN new_result_row IS NULL THEN
                    if(new_dataset_row + new_unit_row IS NULL, 'removed', $pending_change)
                WHEN new_failure IS NOT NULL THEN if(had_failed, 'unchanged', 'failed')
                WHEN old_failure IS NOT NULL THEN 'fixed'
                WHEN old_result_row IS NULL THEN 'added'
                WHEN changed_metric IS NOT NULL OR has_new_hardness THEN 'changed'
                ELSE 'unchanged' END AS change
    FROM compared_pairs
)
SELECT $sweep, change, nullif(shown_metric, 'value'), {old_value}, {new_value},
       CASE WHEN change = 'failed' THEN 'it fails: ' || new_failure[:200]
            WHEN change = 'fixed' THEN 'it had failed: ' || old_failure[:200]
            WHEN change = 'added' AND old_dataset_row + old_unit_row IS NOT NULL THEN 'it was pending'
            WHEN change = 'removed' AND new_dataset_row + new_unit_row IS NOT NULL THEN 'it is pending' END,
       coalesce(old_unit_row, -1), coalesce(new_unit_row, -1), coalesce(old_dataset_row, -1),
       coalesce(new_dataset_row, -1), coalesce(old_setting, -1), coalesce(new_setting, -1),
       coalesce(dataset_plan_index, -1), has_new_dataset_id, old_run_id, new_run_id
FROM classified_pairs
