"""The schemas of the tables in a sweep file. `dmrun.runner.sweep.spec` combines them."""
