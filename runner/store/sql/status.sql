-- Each experiment's counts, with its three most frequent failure reasons.
SELECT s.* EXCLUDE (sort_key), r.reasons
FROM (SELECT *, row_number() OVER () AS sort_key FROM status) s
LEFT JOIN (
    SELECT sweep, experiment,
           array_to_string(
               list(name || ' (' || concat_ws(', ', n, role) || '): ' || reason ORDER BY n DESC, name)[:3], '; '
           ) AS reasons
    FROM (
        SELECT sweep, experiment, name, reason[:200] AS reason, count(*) AS n,
               coalesce('fallback for ' || fallback_for, 'replaced by ' || fallback) AS role
        FROM failures LEFT JOIN (
            SELECT sweep, experiment, dataset, 'classifier' AS kind, classifier AS name, fallback
            FROM errors WHERE fallback IS NOT NULL
        ) USING (sweep, experiment, dataset, kind, name)
        GROUP BY ALL
    )
    GROUP BY ALL
) r USING (sweep, experiment)
ORDER BY sort_key
