"""Built-in transforms that a sweep applies to a dataset."""
