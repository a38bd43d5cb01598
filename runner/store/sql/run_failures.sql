-- The number of datasets on which each unit failed in the run $1, by the fallback that replaces it.
SELECT name, fallback, count(DISTINCT dataset_id)
FROM failures
JOIN (SELECT sweep, experiment, dataset, dataset_id FROM datasets) USING (sweep, experiment, dataset)
LEFT JOIN (
    SELECT sweep, experiment, dataset, 'classifier' AS kind, classifier AS name, fallback FROM errors
) USING (sweep, experiment, dataset, kind, name)
WHERE run_id = $1 AND fallback_for IS NULL
GROUP BY ALL
ORDER BY ALL
