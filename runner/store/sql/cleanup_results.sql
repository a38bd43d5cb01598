-- The results that any of $plan_indices needs, whatever the entry and kind of the plan's row. A
-- stored id with a class digest is needed unless the result is known to be of other classes.
SELECT result_row
FROM (
    SELECT plan_index, experiment, results.rowid AS result_row, strip_class_digest(unit_id) AS unit_id
    FROM results JOIN plan_datasets USING (dataset_id)
    WHERE list_contains($plan_indices::INTEGER[], plan_index)
      AND (strip_class_digest(unit_id) = unit_id OR coalesce(classes = class_names, true))
) SEMI JOIN plan_units USING (plan_index, experiment, unit_id)
