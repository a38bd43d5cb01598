SELECT sweep, experiment, dataset, name AS classifier, detail.row, detail.fold,
       classes[detail.label + 1] AS label, classes[detail.predicted + 1] AS predicted,
       map(classes, detail.probabilities) AS probabilities, detail.weight
FROM (SELECT sweep, experiment, dataset, name, classes, unnest(row_predictions) AS detail FROM {results})
