-- The datasets of the plan `planned`, grouped by which of $unit_ids have a result, and by the units
-- that failed in the run $run_id. A dataset that several experiments use is listed once, and a failure
-- does not count as a result. If the units use class names, datasets with the same id and different
-- class names are distinct.
WITH datasets AS NOT MATERIALIZED (
    SELECT dataset_id, if({uses_class_names}, class_names::JSON::VARCHAR, '') AS class_key,
           min(setting) AS setting, min(repeat) AS repeat,
           list_sort(list_distinct(list(experiment))) AS experiments
    FROM planned
    WHERE entry = 'dataset' AND list_contains($experiments, experiment)
      AND ('0x' || dataset_id)::UBIGINT % $shard_count::UBIGINT = $shard_index
    GROUP BY dataset_id, class_key
)
SELECT setting, experiments, completed_mask::VARCHAR AS completed_mask, failed_unit_ids,
       list(repeat ORDER BY repeat) AS repeats
FROM datasets LEFT JOIN (
    SELECT dataset_id, if({uses_class_names}, classes::JSON::VARCHAR, '') AS class_key,
           bitstring_agg(unit_index, 1, {unit_count}) AS completed_mask
    FROM (SELECT * REPLACE (strip_class_digest(unit_id) AS unit_id) FROM stored)
    JOIN (SELECT unnest($unit_ids) AS unit_id, generate_subscripts($unit_ids, 1) AS unit_index) USING (unit_id)
    WHERE failure IS NULL GROUP BY dataset_id, class_key
) USING (dataset_id, class_key)
LEFT JOIN (
    SELECT dataset_id, class_key, list_sort(list(DISTINCT strip_class_digest(unit_id))) AS failed_unit_ids
    FROM stored JOIN datasets USING (dataset_id)
    -- A failure on other class names is irrelevant only if the unit's id has a class digest.
    WHERE failure IS NOT NULL AND run_id = $run_id::VARCHAR
      AND (NOT {uses_class_names} OR unit_id = strip_class_digest(unit_id) OR classes::JSON::VARCHAR = class_key)
    GROUP BY dataset_id, class_key
) USING (dataset_id, class_key)
GROUP BY ALL
ORDER BY setting, repeats[1]
