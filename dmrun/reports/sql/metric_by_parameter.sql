SELECT {parameter}, classifier, coalesce(family, repeat::VARCHAR) AS repeat,
       avg({metric}) AS {metric}
FROM errors NATURAL JOIN datasets
WHERE experiment = {experiment} GROUP BY ALL
