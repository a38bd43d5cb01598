"""The saved model and its file format."""
