-- The metadata that meta-learning needs for each dataset of the experiments $1. The repeats of a file
-- have the same `name` and are averaged, unless each has its own holdout rows.
SELECT sweep, experiment, dataset, matched_to, repeat, source_file AS file, n_samples, n_features, n_classes,
       generator IS NULL AS real, coalesce(family, source) AS family,
       real AND len(list_filter(json_keys(params), lambda name: name NOT LIKE '%rows' AND name != 'holdout')) > 0 AS derived,
       if(real AND coalesce((params ->> 'holdout')::DOUBLE, 0) = 0, source, dataset) AS name
FROM datasets WHERE list_contains($1, experiment) ORDER BY sweep, experiment, dataset
