"""Cross-validation, hyperparameter trials and bias correction."""
