-- The metric of each classifier on each split of $experiment, with the published scores. A split is a
-- fold if the source has published scores for each fold, and otherwise a repeat, whose fold is 0.
WITH planned AS (
    SELECT dataset, source, repeat, coalesce(family, source) AS family, n_samples
    FROM datasets WHERE experiment = $experiment
), published AS (
    FROM baselines WHERE experiment = $experiment AND metric = '{metric}'
), fold_values AS (
    SELECT dataset, source, repeat, fold, classifier, {fold_metric} AS value
    FROM folds JOIN planned USING (dataset)
    WHERE experiment = $experiment AND source IN (SELECT source FROM published WHERE fold > 0)
), splits AS (
    SELECT planned.*, coalesce(fold, 0) AS fold
    FROM planned LEFT JOIN (
        SELECT source, repeat, fold FROM published WHERE fold > 0
        UNION SELECT source, repeat, fold FROM fold_values
    ) USING (source, repeat)
), outcomes AS (
    SELECT dataset, classifier, {metric} AS value, baseline AS chance_value, fit_seconds,
           predict_seconds, if(fallback IS NULL, 'scored', 'fallback') AS outcome
    FROM errors WHERE experiment = $experiment
    UNION ALL BY NAME
    SELECT dataset, name AS classifier, 'failure' AS outcome
    FROM failures ANTI JOIN (SELECT experiment, dataset, classifier AS name FROM errors)
        USING (experiment, dataset, name)
    WHERE experiment = $experiment AND kind = 'classifier'
)
SELECT splits.*, classifier, false AS is_published, coalesce(outcome, 'pending') AS outcome,
       if(fold = 0, outcomes.value, fold_values.value) AS value, chance_value, fit_seconds,
       predict_seconds
FROM splits
CROSS JOIN (SELECT name AS classifier FROM units WHERE experiment = $experiment AND kind = 'classifier')
LEFT JOIN outcomes USING (dataset, classifier)
LEFT JOIN (SELECT dataset, fold, classifier, value FROM fold_values) fold_values
    USING (dataset, fold, classifier)
UNION ALL
-- A published mean stands for every split that it covers.
SELECT splits.*, classifier, true, 'scored', value, NULL, fit_seconds, predict_seconds
FROM splits JOIN published ON splits.source = published.source
    AND splits.repeat = coalesce(published.repeat, splits.repeat)
    AND splits.fold = coalesce(published.fold, splits.fold)
