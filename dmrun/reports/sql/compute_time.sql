SELECT 'Classifiers' AS panel, classifier AS component, sum(seconds) AS seconds FROM errors
GROUP BY ALL
UNION ALL (
    SELECT 'Slowest measures', measure, sum(measure_seconds) AS seconds FROM measures
    GROUP BY ALL ORDER BY seconds DESC LIMIT 8
)
