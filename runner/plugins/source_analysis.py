"""Extraction of imports and path strings from the syntax tree of a plugin's modules."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# Methods that write to the path on which they are called.
PATH_WRITE_METHOD_PATTERN = re.compile("write_text|write_bytes|touch|mkdir|unlink")
# Functions that write to the path in their first argument or in `filename`.
FILE_WRITE_FUNCTION_PATTERN = re.compile(
    r"to_(csv|json|parquet|pickle)|save(txt|fig|z)?|\w*FileHandler|basicConfig"
)
WRITE_MODE_PATTERN = re.compile("[wax][bt]?")
# Replacement fields of `str.format` and of the `%` operator.
PLACEHOLDER_PATTERN = re.compile(r"(\{[^{}]*\}|%\d*[sd])+")
# A glob pattern needs a literal directory, stem or extension, or it would match most files.
SPECIFIC_GLOB_PATTERN = re.compile(r"^[^*]*\w[^*]*$|\w[./]|\.\w+$")
# The length of the prefix that `SPECIFIC_GLOB_PATTERN` searches, which bounds its backtracking.
MAX_SEARCHED_LENGTH = 1000
# The maximum number of directory levels searched above a module, or below a named directory.
MAX_SEARCH_DEPTH = 4
# The number of directory levels that each identifier or string can ascend.
PARENT_LEVEL_COUNTS = {"parent": 1, "dirname": 1, "pardir": 1, "..": 1, "parents": MAX_SEARCH_DEPTH}


class PathPatterns(NamedTuple):
    """Strings that may be paths, with ``*`` in place of each computed substring.

    Attributes
    ----------
    inputs : set of str
        The strings that may name a file to read.
    outputs : set of str
        The strings that occur as the destination of a write.
    """

    inputs: set[str]
    outputs: set[str]


def parse_module_nodes(path: Path) -> list[ast.AST]:
    """Parse a module into a flat list of syntax nodes.

    Parameters
    ----------
    path : Path
        The module's file.

    Returns
    -------
    list of ast.AST
        The nodes, with each parent before its children. Only the import statements of an
        ``if __name__ == ...`` block are included. The list is empty for an extension module.
    """
    nodes: list[ast.AST] = []
    if path.suffix != ".py":
        return nodes
    # Python reports the syntax error if the module is ever imported.
    with suppress(SyntaxError):
        for statement in ast.parse(path.read_bytes()).body:
            node_types = ast.Import | ast.ImportFrom if _is_main_block(statement) else ast.AST
            nodes += (node for node in ast.walk(statement) if isinstance(node, node_types))
    return nodes


def get_identifier(node: ast.AST) -> str:
    """Return the variable or attribute name of `node`, or ``""``. ``sys.path`` stays qualified."""
    identifier = getattr(node, "attr", None) or getattr(node, "id", "")
    return "sys.path" if identifier == "path" and ast.unparse(node) == "sys.path" else identifier


def count_parent_levels(nodes: list[ast.AST]) -> int:
    """Return an upper bound on the directory levels that `nodes` ascend from their module."""
    tokens = (
        str(node.value) if isinstance(node, ast.Constant) else get_identifier(node)
        for node in nodes
    )
    return min(sum(PARENT_LEVEL_COUNTS.get(token, 0) for token in tokens), MAX_SEARCH_DEPTH)


def iterate_imported_names(nodes: list[ast.AST]) -> Iterator[str]:
    """Yield the dotted names that `nodes` may import. A relative name starts with its dots."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (prefix + alias.name.strip("*") for alias in node.names)


def extract_path_patterns(
    nodes: list[ast.AST], string_arguments: set[tuple[str, str]]
) -> PathPatterns:
    """Find the strings that may be paths.

    Parameters
    ----------
    nodes : list of ast.AST
        The nodes of all of a plugin's modules, from `parse_module_nodes`.
    string_arguments : set of (str, str)
        The parameter name and value of each string that the plugin receives.

    Returns
    -------
    PathPatterns
    """
    patterns = PathPatterns(inputs=set(), outputs=set())
    for text, is_output in _iterate_strings(nodes, string_arguments):
        pattern = PLACEHOLDER_PATTERN.sub("*", text).removeprefix("*/")
        if pattern.isprintable() and SPECIFIC_GLOB_PATTERN.search(pattern[:MAX_SEARCHED_LENGTH]):
            (patterns.outputs if is_output else patterns.inputs).add(pattern)
    return patterns


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__ ==" in ast.unparse(statement.test)


def _iterate_strings(
    nodes: list[ast.AST], string_arguments: set[tuple[str, str]]
) -> Iterator[tuple[str, bool]]:
    """Yield each string argument and literal, and whether it is the destination of a write."""
    output_nodes = {
        descendant
        for node in nodes
        for expression in _find_output_expressions(node)
        for descendant in ast.walk(expression)
    }
    output_names = _find_output_only_names(nodes, output_nodes)
    for parameter_name, text in string_arguments:
        yield text, parameter_name in output_names

    f_string_fragments: set[ast.AST] = set()
    # Parents precede their children, so both sets are updated before a child is visited.
    for node in nodes:
        match node:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                if get_identifier(target) in output_names:
                    output_nodes.update(ast.walk(value))
            case ast.JoinedStr(fragments):
                f_string_fragments.update(fragments)
                template = "".join(
                    str(fragment.value) if isinstance(fragment, ast.Constant) else "{}"
                    for fragment in fragments
                )
                yield template, node in output_nodes
            case ast.Call(ast.Attribute(attr="rglob"), [ast.Constant(str() as text)]):
                yield f"**/{text}", False
            case ast.Constant(str() as text) if node not in f_string_fragments:
                yield text, node in output_nodes


def _find_output_only_names(nodes: list[ast.AST], output_nodes: set[ast.AST]) -> set[str]:
    """Return the variables and parameters that are read only within `output_nodes`."""
    load_nodes = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load)]
    output_names = {get_identifier(node) for node in load_nodes if node in output_nodes}
    other_names = {get_identifier(node) for node in load_nodes if node not in output_nodes}
    return output_names - other_names


def _find_output_expressions(node: ast.AST) -> list[ast.expr]:
    """Return the expressions for the destination path, if `node` is a call that writes a file."""
    if not isinstance(node, ast.Call):
        return []
    function_name = get_identifier(node.func)
    receivers = [node.func.value] if hasattr(node.func, "value") else []
    path_arguments = node.args[:1] + _get_keyword_values(node, "filename")
    if function_name == "open":
        # The mode is the second argument of `open`, but the first of `Path.open`.
        for argument in node.args[:2] + _get_keyword_values(node, "mode"):
            if WRITE_MODE_PATTERN.fullmatch(str(getattr(argument, "value", ""))):
                has_path_argument = path_arguments and argument not in path_arguments
                return path_arguments if has_path_argument else receivers
    if FILE_WRITE_FUNCTION_PATTERN.fullmatch(function_name):
        return path_arguments
    return receivers if PATH_WRITE_METHOD_PATTERN.fullmatch(function_name) else []


def _get_keyword_values(call: ast.Call, name: str) -> list[ast.expr]:
    return [keyword.value for keyword in call.keywords if keyword.arg == name]
