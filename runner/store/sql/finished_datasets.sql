-- Each finished dataset with its sampling unit: its family of files, or its generator configuration.
SELECT experiment, dataset, coalesce(family, source) AS unit, dataset_id
FROM datasets SEMI JOIN wide USING (experiment, dataset) ORDER BY dataset_id, experiment
