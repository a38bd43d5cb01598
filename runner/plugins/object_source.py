"""The source text and syntax nodes of functions that are in memory."""

import ast
import functools
import importlib.util
import linecache
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import NamedTuple

from dmrun.runner.plugins.bytecode_analysis import (
    describe_code,
    find_names,
    iterate_code_objects,
    iterate_imports,
    iterate_string_constants,
)

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
MAX_CACHED_SOURCES = 32


class Definition(NamedTuple):
    """The syntax node of a function, and its text, or that of its class if it is a method."""

    node: FunctionNode
    text: str


def join_source_texts(functions: Iterable[FunctionType]) -> str | None:
    """Return the source of those `functions` that have one, or None if none has."""
    texts = (definition.text for definition in map(find_definition, functions) if definition)
    return "\n\n\n".join(dict.fromkeys(texts)) or None


def find_definition(function: FunctionType) -> Definition | None:
    """Return the definition of `function`, or None if its source is missing or was edited."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename))
    tree, code_objects = _compile_source(source)
    description = describe_code(code)
    if not any(
        candidate.co_firstlineno == code.co_firstlineno and describe_code(candidate) == description
        for candidate in code_objects
    ):
        return None
    # `ast.walk` is breadth first, so the last match is the innermost.
    matches = [
        (node, parent)
        for parent in ast.walk(tree)
        for node in ast.iter_child_nodes(parent)
        if isinstance(node, FunctionNode) and _defines_code(node, code)
    ]
    if not matches:
        return None
    node, parent = matches[-1]
    if isinstance(node, ast.Lambda):
        return Definition(node, ast.get_source_segment(source, node) or "")
    statement = parent if isinstance(parent, ast.ClassDef) else node
    lines = source.split("\n")[_get_first_line(statement) - 1 : statement.end_lineno]
    return Definition(node, textwrap.dedent("\n".join(lines)))


def list_function_nodes(function: FunctionType) -> list[ast.AST]:
    """Return syntax nodes for the imports, names and strings of `function`, parents first."""
    nodes: list[ast.AST] = [build_import_node(name) for name in _resolve_imports(function)]
    definition = find_definition(function)
    if definition:
        source_nodes = ast.walk(definition.node)
        return nodes + [node for node in source_nodes if not isinstance(node, ast.ImportFrom)]
    code = function.__code__
    texts = sorted(set(iterate_string_constants(code)))
    # Without the source, any literal with an extension may be the end of an f-string.
    texts += [f"{{}}{text}" for text in texts if "." in text]
    names = find_names(code)
    if {"sys", "path"} <= names:
        names.add("sys.path")
    return [*nodes, *map(ast.Constant, texts), *(ast.Name(name, ast.Load()) for name in names)]


def build_import_node(module_name: str) -> ast.Import:
    """Return the statement that imports `module_name`."""
    return ast.Import([ast.alias(module_name)])


def build_assignment_nodes(name: str, text: str) -> Iterator[ast.AST]:
    """Yield the nodes of the statement that assigns `text` to the variable `name`."""
    return ast.walk(ast.Assign([ast.Name(name, ast.Store())], ast.Constant(text)))


def _resolve_imports(function: FunctionType) -> Iterator[str]:
    for name in iterate_imports(function.__code__):
        # A relative import outside a package fails when it runs.
        with suppress(ImportError):
            yield importlib.util.resolve_name(name, function.__globals__.get("__package__"))


@functools.lru_cache(MAX_CACHED_SOURCES)
def _compile_source(source: str) -> tuple[ast.Module, list[CodeType]]:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
        code = compile(tree, "<source>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        return tree, list(iterate_code_objects(code))
    return ast.parse(""), []


def _get_first_line(node: FunctionNode | ast.ClassDef) -> int:
    return min(item.lineno for item in [node, *getattr(node, "decorator_list", [])])


def _defines_code(node: FunctionNode, code: CodeType) -> bool:
    name = "<lambda>" if isinstance(node, ast.Lambda) else node.name
    if name != code.co_name or _get_first_line(node) != code.co_firstlineno:
        return False
    if not isinstance(node, ast.Lambda):
        return True
    # A line may have several lambdas. An instruction without a source has an empty span.
    start = (node.lineno, node.col_offset)
    end = (node.end_lineno or 0, node.end_col_offset or 0)
    return all(
        start <= (line, column or 0) and (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and end_column
    )
