SELECT test, metric, comparison, against_mean AS first_mean, mean AS second_mean, n,
       wins AS first_wins, ties, losses AS second_wins, against_failures AS first_failures,
       failures AS second_failures, p_value, p_holm, conclusion
FROM tests
