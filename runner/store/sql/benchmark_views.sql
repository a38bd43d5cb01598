CREATE VIEW tests AS
SELECT * EXCLUDE (first_name, second_name), first_name || ' vs ' || second_name AS comparison,
       CASE verdict WHEN 'better' THEN first_name || ' is better'
                    WHEN 'worse' THEN second_name || ' is better' ELSE verdict END AS conclusion
FROM (
    SELECT *, against || if(against_published, ' (published)', '') AS first_name,
           classifier || if(published, ' (published)', '') AS second_name
    FROM raw_tests
);

CREATE VIEW leaderboard AS FROM raw_leaderboard;

-- Published scores are part of the plan, so they are merged and replaced with it.
CREATE VIEW baselines AS
SELECT sweep, label AS baseline, experiment, source, repeat,
       (params ->> 'fold')::DOUBLE::BIGINT AS fold, name AS classifier, metric,
       (params ->> 'value')::DOUBLE AS value, (params ->> 'fit_seconds')::DOUBLE AS fit_seconds,
       (params ->> 'predict_seconds')::DOUBLE AS predict_seconds
FROM raw_plans WHERE entry = 'baseline';
