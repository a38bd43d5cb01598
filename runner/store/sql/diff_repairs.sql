-- The successes of the run $last_run_id that had failed in one of $run_ids.
CREATE OR REPLACE TABLE repairs AS
SELECT results.rowid AS result_row, failures.failure
FROM results JOIN (
    SELECT dataset_id, unit_id, arg_max(failure, rowid) AS failure FROM results
    WHERE failure IS NOT NULL AND run_id IN (SELECT unnest($run_ids::VARCHAR[])) GROUP BY ALL
) AS failures USING (dataset_id, unit_id)
WHERE results.failure IS NULL AND run_id = $last_run_id::VARCHAR
