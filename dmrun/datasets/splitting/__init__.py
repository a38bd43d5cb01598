"""User-defined splits and holdout splits."""
