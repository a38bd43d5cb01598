"""The scikit-learn estimators of the public API."""
