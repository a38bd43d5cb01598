SELECT experiment, count(*) FROM datasets
ANTI JOIN wide USING (sweep, experiment, dataset) GROUP BY experiment
