"""HTML reports, their charts and their statistics."""
