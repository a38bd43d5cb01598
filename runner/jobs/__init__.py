"""Work units, jobs and their ids."""
