"""Fitted models, and the solvers that fit them."""
