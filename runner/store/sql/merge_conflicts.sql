-- Results that both stores hold under one id, with values that differ by more than rounding.
SELECT dataset_id, unit_id, coalesce(a.value, a.error) AS target_value, coalesce(b.value, b.error) AS source_value
FROM (FROM stored WHERE failure IS NULL) a
JOIN (FROM incoming WHERE failure IS NULL) b USING (dataset_id, unit_id)
WHERE (target_value IS NULL) != (source_value IS NULL)
   OR values_differ(target_value, source_value)
   OR abs(a.best_cv_error - b.best_cv_error) > 1e-9
ORDER BY dataset_id, unit_id
