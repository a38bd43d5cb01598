"""The definition of a sweep, from a file or from a dict."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from dmrun.runner.sweep.spec import SweepSpec, find_sweep_file, read_spec
from dmrun.runner.sweep.spec_dict import (
    SpecDict,
    format_spec_text,
    parse_spec_dict,
    use_python_spelling,
)
from dmrun.utils.errors import prefix_errors
from dmrun.utils.option_names import Interface, use_interface


class SweepDefinition(NamedTuple):
    """A validated sweep and its origin.

    Attributes
    ----------
    spec : SweepSpec
        The keys and values.
    text : str
        The text of the file, or a description of the dict.
    path : Path or None
        The resolved path of the file, or None for a dict.
    base_directory : Path
        The base directory of relative paths.
    default_name : str
        The name of the sweep if `spec` sets none.
    """

    spec: SweepSpec
    text: str
    path: Path | None
    base_directory: Path
    default_name: str


@contextmanager
def open_definition(source: str | Path | SpecDict) -> Iterator[SweepDefinition]:
    """Read `source`, and spell the keys in this context's errors as `source` does."""
    if isinstance(source, Mapping):
        with use_python_spelling():
            spec = parse_spec_dict(source)
            # Unlike a digest, this name survives edits to the code and added experiments.
            default_name = next(iter(spec.experiment))
            yield SweepDefinition(spec, format_spec_text(spec), None, Path.cwd(), default_name)
        return
    with use_interface(Interface.SWEEP_FILE), prefix_errors(source):
        path = find_sweep_file(source)
        spec, text = read_spec(path)
        # For a bundled sweep that is selected by name, paths are relative to the working directory.
        is_explicit_path = Path(source).expanduser().is_file()
        base_directory = (path.parent if is_explicit_path else Path()).resolve()
        yield SweepDefinition(spec, text, path.resolve(), base_directory, path.stem)
