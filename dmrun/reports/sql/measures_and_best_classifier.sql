SELECT measures_wide.*, sampling_units.sampling_unit, best_classifier, min_error FROM measures_wide
JOIN (
    SELECT sweep, experiment, dataset, coalesce(family, dataset_id) AS sampling_unit FROM datasets
) sampling_units USING (sweep, experiment, dataset)
JOIN (
    SELECT sweep, experiment, dataset, min(error) AS min_error,
           if(count(*) = 1, min(classifier), {tie_label}) AS best_classifier
    FROM (
        FROM errors SEMI JOIN wide USING (sweep, experiment, dataset)
        QUALIFY error <= min(error) OVER (PARTITION BY sweep, experiment, dataset) + 1e-12
    ) GROUP BY ALL
) USING (sweep, experiment, dataset)
ORDER BY hash(experiment, dataset) LIMIT 1000
