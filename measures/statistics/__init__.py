"""Statistical tests and estimators that both the measures and the diagnostics use."""
