"""Meta-learning: prediction of each classifier's error from measures, and its evaluation."""
