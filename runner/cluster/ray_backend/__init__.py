"""The Ray back end. No other package imports Ray."""
