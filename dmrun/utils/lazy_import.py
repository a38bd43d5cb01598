"""The lock for imports that are deferred until a slow library is needed.

A deferred import is an ordinary import statement inside a function, so that type checkers can
follow it. Where that function can run in several threads, the statement holds this lock::

    with IMPORT_LOCK:
        from scipy import linalg
"""

import threading

# Two threads that import different SciPy subpackages can deadlock on their import cycles.
IMPORT_LOCK = threading.RLock()
