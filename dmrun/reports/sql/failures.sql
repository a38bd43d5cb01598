SELECT experiment, name, reason, count(*) AS dataset_count, min(dataset) AS example
FROM failures GROUP BY ALL ORDER BY dataset_count DESC, experiment, name
