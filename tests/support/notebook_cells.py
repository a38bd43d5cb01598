"""Definitions like those of a notebook, whose module no other process can import."""

import itertools
import linecache
import textwrap

_cell_numbers = itertools.count()


def run_cells(*cells, has_source=True):
    """Execute `cells` in a new ``__main__`` namespace, like a restarted kernel, and return it."""
    namespace = {"__name__": "__main__"}
    for cell in cells:
        source = textwrap.dedent(cell) + "\n"
        filename = f"<cell-{next(_cell_numbers)}>"
        if has_source:
            linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
        exec(compile(source, filename, "exec", dont_inherit=True), namespace)
    return namespace
