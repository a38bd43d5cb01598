SELECT source, classifier, stddev_samp({fold_metric}) AS sd
FROM folds JOIN (SELECT experiment, dataset, source FROM datasets) USING (experiment, dataset)
WHERE experiment = $experiment GROUP BY ALL
