CREATE VIEW sweeps AS SELECT sweep, spec::JSON AS spec FROM raw_plans WHERE entry = 'sweep';

CREATE VIEW units AS
SELECT sweep, experiment, kind, name, scale, metric, unit_id, method ->> 'version' AS version
FROM raw_plans WHERE entry = 'unit';

-- The classifiers that can replace a failure of the classifier `name`, in order of `position`.
CREATE VIEW fallback_units AS
SELECT sweep, experiment, name, unit_id, params ->> 'fallback' AS fallback,
       (params ->> 'position')::BIGINT AS position
FROM raw_plans WHERE entry = 'fallback';

CREATE VIEW files AS
SELECT sweep, source_file AS file, family, (params ->> 'n_samples')::BIGINT AS n_samples,
       (params ->> 'n_features')::BIGINT AS n_features, (params ->> 'n_classes')::BIGINT AS n_classes,
       sketch
FROM raw_plans WHERE entry = 'file';

CREATE VIEW planned_datasets AS SELECT * FROM raw_plans WHERE entry = 'dataset';

CREATE VIEW succeeded AS FROM raw_parts WHERE failure IS NULL;

CREATE VIEW failed AS
FROM (FROM raw_parts WHERE failure IS NOT NULL) ANTI JOIN succeeded USING (dataset_id, unit_id)
QUALIFY row_number() OVER (PARTITION BY dataset_id, unit_id ORDER BY finished DESC) = 1;

-- The results and the failures on the datasets of the current plans, with the ids of planned units.
CREATE VIEW dataset_results AS
SELECT sweep, experiment, dataset,
       succeeded.* REPLACE (get_planned_unit_id(succeeded.unit_id, classes, class_names) AS unit_id)
FROM succeeded JOIN planned_datasets USING (dataset_id);

CREATE VIEW dataset_failures AS
SELECT sweep, experiment, dataset,
       failed.* REPLACE (get_planned_unit_id(failed.unit_id, classes, class_names) AS unit_id)
FROM failed JOIN planned_datasets USING (dataset_id);

-- The results that the current plans require; the others remain in the part files. No view builds the
-- cross product of datasets and units, since that would use memory for every result.
CREATE VIEW planned_results AS
SELECT dataset_results.*, kind, name FROM dataset_results JOIN units USING (sweep, experiment, unit_id);

CREATE VIEW planned_failures AS
SELECT dataset_failures.*, kind, name FROM dataset_failures JOIN units USING (sweep, experiment, unit_id);

-- Each fallback of each classifier that has failed on a dataset.
-- This and the next are tables, since binding their queries in every other view doubled its time.
CREATE TABLE fallback_candidates AS
SELECT sweep, experiment, dataset, name, fallback_units.unit_id, fallback, position
FROM planned_failures JOIN fallback_units USING (sweep, experiment, name)
WHERE kind = 'classifier';

-- The result of the first successful fallback, under the name of the classifier that it replaces.
CREATE TABLE fallback_results AS
SELECT dataset_results.*, name, fallback
FROM dataset_results JOIN fallback_candidates USING (sweep, experiment, dataset, unit_id)
QUALIFY position = min(position) OVER (PARTITION BY sweep, experiment, dataset, name);

CREATE VIEW fallbacks AS
SELECT sweep, experiment, dataset, name AS classifier, fallback, unit_id FROM fallback_results;

CREATE VIEW classifier_results AS
SELECT * EXCLUDE (kind), NULL::VARCHAR AS fallback FROM planned_results WHERE kind = 'classifier'
UNION ALL BY NAME FROM fallback_results;

CREATE VIEW dataset_facts AS
SELECT sweep, experiment, dataset, n_samples, n_features, n_classes, generator, repeat,
       params::JSON AS params, label, source, family, matched_to, dataset_id, cautions, class_names,
       if(generator IS NULL, coalesce(source_file, source), NULL) AS source_file
FROM planned_datasets LEFT JOIN (
    SELECT dataset_id, max(n_samples) AS n_samples, max(n_features) AS n_features,
           max(n_classes) AS n_classes
    FROM succeeded GROUP BY dataset_id
) USING (dataset_id);

-- A non-key column with the same name as one in `errors` would make their NATURAL JOIN empty.
CREATE VIEW measures AS
SELECT sweep, experiment, dataset, name AS measure, value, note, seconds AS measure_seconds
FROM planned_results
WHERE kind = 'measure';

CREATE VIEW errors AS
SELECT sweep, experiment, dataset, name AS classifier, error, best_cv_error, balanced_error, low,
       high, majority_error, rows_used, settings::JSON AS settings,
       (settings::JSON ->> 'error_1nn')::DOUBLE AS error_1nn, seconds, auc, average_precision,
       log_loss, brier, f1, mcc, baseline, cv_estimate, note AS caution,
       -- Formats 1 and 2 have no protocol, and no nested results.
       coalesce(protocol, if(cv_estimate IS NULL, 'cross_validation', 'test_set')) AS protocol,
       fit_seconds, predict_seconds, peak_memory_bytes, run_id, fallback
FROM classifier_results;

CREATE VIEW folds AS
SELECT sweep, experiment, dataset, name AS classifier,
       generate_subscripts(fold_rows, 1) AS fold, unnest(fold_rows) AS n_rows,
       unnest(fold_errors) AS error, unnest(fold_observed_error) AS observed_error,
       unnest(fold_balanced_error) AS balanced_error, unnest(fold_auc) AS auc,
       unnest(fold_average_precision) AS average_precision, unnest(fold_log_loss) AS log_loss,
       unnest(fold_brier) AS brier, unnest(fold_f1) AS f1, unnest(fold_mcc) AS mcc,
       coalesce(unnest(fold_settings), settings)::JSON AS settings
FROM classifier_results;

-- `fallback_for` is set for a classifier that the experiment runs only as a fallback.
CREATE VIEW failures AS
SELECT sweep, experiment, dataset, kind, name, failure AS reason, traceback, run_id, finished,
       NULL::VARCHAR AS fallback_for
FROM planned_failures
UNION ALL
SELECT sweep, experiment, dataset, 'classifier', fallback, failure, traceback, run_id, finished, name
FROM dataset_failures JOIN fallback_candidates USING (sweep, experiment, dataset, unit_id)
ANTI JOIN units USING (sweep, experiment, unit_id);

CREATE VIEW status AS
SELECT sweep, experiment, coalesce(n_done, 0) AS done, coalesce(n_failed, 0) AS failed,
       n_datasets * n_units - coalesce(n_done, 0) - coalesce(n_failed, 0) AS pending,
       coalesce(total_seconds, 0) AS seconds
FROM (
    SELECT sweep, experiment, count(*) AS n_datasets, min(setting) AS sort_key
    FROM planned_datasets GROUP BY ALL
)
JOIN (SELECT sweep, experiment, count(*) AS n_units FROM units GROUP BY ALL) USING (sweep, experiment)
LEFT JOIN (
    SELECT sweep, experiment, count(*) AS n_done, sum(seconds) AS total_seconds
    FROM planned_results GROUP BY ALL
) USING (sweep, experiment)
LEFT JOIN (
    SELECT sweep, experiment, count(*) AS n_failed FROM planned_failures GROUP BY ALL
) USING (sweep, experiment)
ORDER BY sweep, sort_key;

CREATE VIEW runs AS SELECT * REPLACE (versions::JSON AS versions) FROM raw_runs ORDER BY started;
CREATE VIEW findings AS FROM raw_findings;
CREATE VIEW map_points AS FROM raw_map_points;
CREATE VIEW map_regions AS FROM raw_map_regions;
CREATE VIEW map_axes AS FROM raw_map_axes;
