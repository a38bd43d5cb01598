"""Statistics of the features and of fitted models, for the property tests."""
