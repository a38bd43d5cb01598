SELECT DISTINCT experiment, source AS dataset, cautions AS warnings FROM datasets
WHERE cautions IS NOT NULL ORDER BY ALL
