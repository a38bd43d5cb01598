"""Loading of files and in-memory tables as typed, labelled datasets."""
