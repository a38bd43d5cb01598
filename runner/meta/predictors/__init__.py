"""Meta-learners that predict each classifier's error from measures."""
