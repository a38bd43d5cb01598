-- The result of each dataset and unit of a plan, without those of $later_run_ids. As in the views, a
-- success takes precedence, then the first fallback that replaces a failure, then the last failure.
-- Each *_row is a rowid.
SELECT dataset_key, unit_key, dataset_row, arg_min(unit_row, rank) AS unit_row,
       arg_min(result_row, rank) AS result_row
FROM (
    SELECT dataset_key, unit_key, dataset_row, units.rowid AS unit_row, result_row, entry,
           (if(is_failure, 1 << 20, coalesce(fallback_position + 1, 0))::BIGINT << 40) - result_row AS rank
    FROM (
        SELECT experiment, dataset_key, datasets.rowid AS dataset_row, results.rowid AS result_row,
               failure IS NOT NULL AS is_failure,
               get_planned_unit_id(unit_id, classes, class_names) AS unit_id
        FROM results JOIN plan_datasets AS datasets USING (dataset_id)
        WHERE store_index = $store_index AND plan_index = $plan_index
          AND coalesce(run_id, '') NOT IN (SELECT unnest($later_run_ids::VARCHAR[]))
    ) JOIN plan_units AS units USING (experiment, unit_id)
    WHERE plan_index = $plan_index AND (entry = 'unit' OR (entry = 'fallback' AND NOT is_failure))
)
GROUP BY ALL HAVING bool_or(entry = 'unit')
