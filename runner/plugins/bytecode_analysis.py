"""Analysis of a function's bytecode, which exists even if its source is missing or outdated."""

import bisect
import dis
import inspect
from collections.abc import Iterator
from types import CodeType

GLOBAL_OPNAMES = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"}
# These depend on line breaks, or on whether a name was imported in the same cell.
_LAYOUT_OPNAMES = {"NOP", "EXTENDED_ARG", "PUSH_NULL"}
_EQUIVALENT_OPNAMES = {"LOAD_METHOD": "LOAD_ATTR"}
# A class body assigns a constant to each of these.
_CLASS_METADATA_NAMES = {"__doc__", "__firstlineno__"}
_SIGNATURE_FLAGS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)
_NAME_OPCODES = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_JUMP_OPCODES = {*dis.hasjrel, *dis.hasjabs}


def describe_code(code: CodeType) -> str:
    """Return a text that determines the behaviour of `code`, including its nested functions.

    It omits the file name, line numbers and docstrings.
    """
    instructions = _list_instructions(code)
    offsets = [instruction.offset for instruction in instructions]
    argument_counts = (code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount)
    flags = code.co_flags & _SIGNATURE_FLAGS
    lines = [ascii((argument_counts, flags, code.co_varnames, code.co_freevars))]
    for instruction in instructions:
        operand: object = instruction.arg
        if instruction.opcode in dis.hasconst:
            operand = _describe_constant(code.co_consts[instruction.arg or 0])
        elif instruction.opcode in _NAME_OPCODES:
            operand = instruction.argval
        elif instruction.opcode in _JUMP_OPCODES:
            operand = bisect.bisect_left(offsets, instruction.argval)
        opname = _EQUIVALENT_OPNAMES.get(instruction.opname, instruction.opname)
        lines.append(f"{opname} {operand}")
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        indices = [bisect.bisect_left(offsets, offset) for offset in entry[:3]]
        lines.append(f"except {indices}")
    return "\n".join(lines)


def iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and the code of its nested functions, classes and comprehensions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code_objects(constant)


def find_names(code: CodeType, *, only_globals: bool = False) -> set[str]:
    """Return the global variables that `code` uses, and unless `only_globals`, its attributes."""
    return {
        instruction.argval
        for nested_code in iterate_code_objects(code)
        for instruction in _list_instructions(nested_code)
        if instruction.opcode in dis.hasname
        and (instruction.opname in GLOBAL_OPNAMES or not only_globals)
    }


def iterate_imports(code: CodeType) -> Iterator[str]:
    """Yield the dotted names that `code` may import. A relative name starts with its dots."""
    for nested_code in iterate_code_objects(code):
        instructions = _list_instructions(nested_code)
        for index, instruction in enumerate(instructions):
            if instruction.opname != "IMPORT_NAME":
                continue
            level, imported_names = (operand.argval for operand in instructions[index - 2 : index])
            module_name = "." * level + instruction.argval
            separator = "." if instruction.argval else ""
            yield module_name
            yield from (module_name + separator + name for name in imported_names or ())


def iterate_string_constants(code: CodeType) -> Iterator[str]:
    """Yield the string literals of `code`, except docstrings."""
    for nested_code in iterate_code_objects(code):
        for instruction in _list_instructions(nested_code):
            if instruction.opname == "LOAD_CONST":
                value = instruction.argval
                items = value if isinstance(value, tuple | frozenset) else [value]
                yield from (item for item in items if isinstance(item, str))


def _list_instructions(code: CodeType) -> list[dis.Instruction]:
    instructions: list[dis.Instruction] = []
    for instruction in dis.get_instructions(code):
        is_metadata = (
            instruction.opname == "STORE_NAME"
            and instruction.argval in _CLASS_METADATA_NAMES
            and isinstance(instructions[-1].argval, int | str)
            and instructions[-1].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        )
        if is_metadata:
            instructions.pop()
        elif instruction.opname not in _LAYOUT_OPNAMES:
            instructions.append(instruction)
    return instructions


def _describe_constant(value: object) -> str:
    if isinstance(value, CodeType):
        return f"<{describe_code(value)}>"
    if isinstance(value, tuple):
        return f"({','.join(map(_describe_constant, value))})"
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(map(_describe_constant, value)))}}}"
    return ascii(value)
