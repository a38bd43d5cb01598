"""The experiment runner: sweep plans, execution, the result store and meta-learning."""
