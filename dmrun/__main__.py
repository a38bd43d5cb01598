"""The entry point of ``python -m dmrun``."""

from dmrun.cli import main

main()
