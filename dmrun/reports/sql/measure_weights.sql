SELECT measure, neighbours_weight AS weight FROM weights
WHERE neighbours_weight > 0 AND p_value <= {significance_level}
ORDER BY weight DESC, measure LIMIT 25
