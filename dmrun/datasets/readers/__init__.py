"""One reader for each input format. Each returns a `RawTable`."""
