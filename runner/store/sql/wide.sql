CREATE VIEW wide AS
SELECT {columns}
FROM datasets
LEFT JOIN errors_wide USING (sweep, experiment, dataset)
LEFT JOIN measures_wide USING (sweep, experiment, dataset)
LEFT JOIN (
    SELECT sweep, experiment, count(*) AS n FROM units WHERE kind = 'classifier' GROUP BY ALL
) planned USING (sweep, experiment)
LEFT JOIN (
    SELECT sweep, experiment, dataset, count(*) AS n FROM errors GROUP BY ALL
) finished USING (sweep, experiment, dataset)
WHERE datasets.n_samples IS NOT NULL AND coalesce(finished.n, 0) >= coalesce(planned.n, 0)
