-- One value for each classifier and sampling unit: a dataset family, or a generator configuration.
SELECT coalesce(family, source) AS sampling_unit, classifier, avg({metric}) AS value
FROM errors JOIN datasets USING (sweep, experiment, dataset)
SEMI JOIN wide USING (sweep, experiment, dataset)
WHERE experiment = {experiment} GROUP BY ALL
