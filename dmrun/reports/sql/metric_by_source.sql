PIVOT (
    SELECT source, classifier, {metric} FROM errors NATURAL JOIN datasets
    WHERE experiment = {experiment}
) ON classifier USING avg({metric}) ORDER BY source
