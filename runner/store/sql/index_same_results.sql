-- Whether two plans need the same results under the same names, in any order.
SELECT NOT EXISTS (
    SELECT unit_key FROM plan_units WHERE plan_index IN ($1, $2)
    GROUP BY unit_key, unit_id HAVING min(plan_index) = max(plan_index)
) AND NOT EXISTS (
    SELECT dataset_key FROM plan_datasets WHERE plan_index IN ($1, $2)
    GROUP BY dataset_key, dataset_id, class_names HAVING min(plan_index) = max(plan_index)
)
