-- The central 90% interval of the held-out residuals of the thesis's method.
SELECT quantile_cont(error - predicted, [0.05, 0.95]) FROM predictions
WHERE method = 'thesis' AND split = 'held_out'
