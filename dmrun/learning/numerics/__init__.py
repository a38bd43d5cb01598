"""JIT compilation, threads, distances and sampling."""
