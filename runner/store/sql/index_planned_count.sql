SELECT coalesce(sum(dataset_count), 0)
FROM (SELECT experiment, count(*) AS dataset_count FROM plan_datasets WHERE plan_index = $plan_index GROUP BY ALL)
JOIN plan_units USING (experiment)
WHERE plan_index = $plan_index AND entry = 'unit'
