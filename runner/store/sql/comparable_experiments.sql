-- The experiments whose datasets are comparable with a new one under the metric $1. The built-in
-- measures $2 must have the unit ids $3, which identify their version and options.
SELECT sweep, experiment FROM units GROUP BY ALL
HAVING bool_and(metric = $1 AND scale IN ('standard', 'robust'))
   AND count_if(kind = 'classifier') > 1
   AND count_if(kind = 'measure' AND scale = 'standard') > 0
   AND count_if(kind = 'measure' AND list_contains($2, name) AND NOT list_contains($3, unit_id)) = 0
ORDER BY experiment, sweep
