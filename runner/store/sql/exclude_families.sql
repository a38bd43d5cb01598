-- The view `predictions` names a file by its source, since it averages the file's repeats.
INSERT INTO excluded_datasets
SELECT DISTINCT experiment, unnest([dataset, source]) FROM all_datasets WHERE list_contains($1, family)
