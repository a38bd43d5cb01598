-- The result, or else the latest failure, of each selected unit on each selected dataset. The keys are
-- found first, so that the large outputs are streamed and not sorted.
WITH latest AS (
    SELECT dataset_id, unit_id, max((failure IS NULL, finished)) AS rank
    FROM stored
    WHERE dataset_id IN (FROM selected_datasets) AND unit_id IN (FROM selected_units)
    GROUP BY ALL
)
SELECT dataset_id, unit_id, failure, seconds, peak_memory_bytes, trial_output
FROM stored JOIN latest USING (dataset_id, unit_id)
WHERE (failure IS NULL, finished) = rank
