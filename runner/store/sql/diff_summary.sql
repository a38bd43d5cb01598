SELECT sweep, kind, name, change, metric, count(*) AS results, avg(old) AS mean_old,
       avg(new) AS mean_new, mode(reason) AS reason
FROM differences GROUP BY ALL ORDER BY sweep, min(unit_row), change, results DESC, metric
