SELECT sweep, experiment, dataset, detail.row, classes[detail.label + 1] AS label,
       detail.disagreeing_neighbours, detail.on_boundary, detail.distance_ratio, detail.local_set_size
FROM (SELECT sweep, experiment, dataset, classes, unnest(hardness) AS detail FROM {results})
