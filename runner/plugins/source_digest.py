"""Digests of Python source that ignore comments, docstrings and formatting."""

import ast
import hashlib
import re
from collections.abc import Mapping

from dmrun.runner.ids import compute_digest

DOCSTRING_ACCESS_PATTERN = re.compile(r"'(__doc__|getdoc)'")
_DOCUMENTED_NODE_TYPES = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def compute_module_digests(sources: Mapping[str, bytes]) -> dict[str, str]:
    """Hash modules that may import each other.

    Parameters
    ----------
    sources : mapping of str to bytes
        The contents of each module's file. An extension module or invalid source is hashed as is.

    Returns
    -------
    dict of str to str
        The digest for each key of `sources`. It covers docstrings only if some module reads one.
    """
    digests = {}
    trees = {}
    for name, source in sources.items():
        try:
            trees[name] = ast.parse(source)
        except (SyntaxError, ValueError):
            digests[name] = hashlib.sha256(source).hexdigest()
    texts = {name: _serialize_tree(tree) for name, tree in trees.items()}
    if not any(map(DOCSTRING_ACCESS_PATTERN.search, texts.values())):
        texts = {name: _serialize_tree(_remove_docstrings(tree)) for name, tree in trees.items()}
    return digests | {name: compute_digest(text) for name, text in texts.items()}


def _remove_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED_NODE_TYPES) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _serialize_tree(tree: ast.Module) -> str:
    """List the nodes breadth first. Unlike `ast.dump`, this omits the empty fields.

    Python releases add such fields, which would change the seeds of custom generators.
    """
    lines = []
    for node in ast.walk(tree):
        fields = [
            f"{name}={_describe_field(value)}"
            for name, value in ast.iter_fields(node)
            if value not in (None, [], "") or (isinstance(node, ast.Constant) and name == "value")
        ]
        lines.append(f"{type(node).__name__} {' '.join(fields)}")
    return "\n".join(lines)


def _describe_field(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_describe_field, value))}]"
    return type(value).__name__ if isinstance(value, ast.AST) else ascii(value)
