-- The files of the store's real datasets. A plan of store format 1 lists no files, and has no transforms.
SELECT file, family, n_samples, n_features, n_classes, sketch FROM files
UNION ALL
SELECT DISTINCT source, coalesce(family, source), n_samples, n_features, n_classes, []::BIGINT[]
FROM datasets ANTI JOIN files USING (sweep) WHERE generator IS NULL AND n_samples > 0
ORDER BY file, family
