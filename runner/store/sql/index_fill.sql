-- Add the results of earlier_state that the plan $plan_index left pending in its state.
INSERT INTO {table}
FROM earlier_state ANTI JOIN {table} USING (dataset_key, unit_key)
WHERE dataset_key IN (SELECT dataset_key FROM plan_datasets WHERE plan_index = $plan_index)
  AND unit_key IN (SELECT unit_key FROM plan_units WHERE plan_index = $plan_index AND entry = 'unit')
