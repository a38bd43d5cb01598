SELECT sweep, experiment, dataset, name AS classifier, coalesce(detail.number, position) AS trial,
       detail.settings::JSON AS settings, detail.value, detail.chosen, detail.dropped,
       detail.failure, detail.fold
FROM (SELECT sweep, experiment, dataset, name, unnest(trials) AS detail,
             generate_subscripts(trials, 1) AS position FROM {results})
