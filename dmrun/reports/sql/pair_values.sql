-- Two classifiers in each sampling unit: a dataset family, or a generated dataset. The means are over
-- the datasets that both finished, regardless of any other classifier, and are null if there are none.
-- The result of a fallback is compared, and is also counted as a failure.
WITH outcomes AS (
    SELECT experiment, dataset, classifier AS name, {metric} AS value,
           fallback IS NOT NULL AS is_failure
    FROM errors
    UNION ALL
    SELECT experiment, dataset, name, NULL, true FROM failures WHERE kind = 'classifier'
), pairs AS (
    SELECT experiment, dataset,
           max(value) FILTER (name = $reference) AS reference_value,
           max(value) FILTER (name = $other) AS other_value,
           bool_or(is_failure AND name = $reference) AS reference_failed,
           bool_or(is_failure AND name = $other) AS other_failed
    FROM outcomes WHERE list_contains($experiments, experiment) GROUP BY experiment, dataset
)
SELECT avg(reference_value) FILTER (other_value IS NOT NULL) AS reference_value,
       avg(other_value) FILTER (reference_value IS NOT NULL) AS other_value,
       bool_or(reference_failed) AS reference_failed, bool_or(other_failed) AS other_failed
FROM pairs JOIN datasets USING (experiment, dataset)
GROUP BY coalesce(family, dataset_id) ORDER BY coalesce(family, dataset_id)
