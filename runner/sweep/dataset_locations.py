"""The locations of a sweep's data files, which are local paths or remote sources."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from dmrun.datasets.paths import find_openml_task, get_dataset_name, resolve_dataset_path
from dmrun.datasets.remote.sources import is_remote_source, parse_remote_source
from dmrun.runner.sweep.dataset_names import assign_dataset_names
from dmrun.utils.exceptions import InputError

# A resolved path, or a URL or OpenML task.
Location: TypeAlias = Path | str

# In the key ``splits``, this stands for the name of a dataset's file without its extensions.
STEM_PLACEHOLDER = "{stem}"


def normalize_separators(path: str) -> str:
    """Replace the backslashes of a Windows `path` with forward slashes."""
    return path if is_remote_source(path) else path.replace("\\", "/")


def resolve_location(name: str, base_directory: Path) -> Location:
    """Return the location of the file `name`, which must exist. A remote file is fetched."""
    name = normalize_separators(name)
    path = resolve_dataset_path(name, base_directory)
    return name if is_remote_source(name) else path.resolve()


def find_fold_table(dataset_location: Location, splits: str, base_directory: Path) -> Location:
    """Resolve the key ``splits`` for one dataset.

    Parameters
    ----------
    dataset_location : Path or str
    splits : str
        A file, or a pattern with `STEM_PLACEHOLDER`. A pattern is looked up beside a local dataset
        first, and beside a remote one last.
    base_directory : Path
        The directory of the sweep file.

    Returns
    -------
    Path or str
    """
    name = normalize_separators(splits).replace(
        STEM_PLACEHOLDER, get_dataset_name(dataset_location)
    )
    if STEM_PLACEHOLDER not in splits or is_remote_source(name):
        return resolve_location(name, base_directory)
    if isinstance(dataset_location, str):
        if not (base_directory / Path(name).expanduser()).exists():
            name = _build_sibling_url(dataset_location, name) or name
        return resolve_location(name, base_directory)
    for directory in (dataset_location.parent, base_directory):
        with suppress(InputError):
            return resolve_location(str(directory / Path(name).expanduser()), base_directory)
    raise InputError(
        f"found no file {name!r} beside {dataset_location.name} or in {base_directory}."
    )


def assign_location_names(locations: Iterable[Location]) -> dict[Location, str]:
    """Call `assign_dataset_names` for distinct `locations`, with a path for each remote one."""
    path_by_location = {
        location: _build_naming_path(location) if isinstance(location, str) else location
        for location in locations
    }
    path_counts = Counter(path_by_location.values())
    numbers: Counter[Path] = Counter()
    for location, path in path_by_location.items():
        # URLs that differ only in their queries are numbered, since a query can be a secret.
        if path_counts[path] > 1:
            numbers[path] += 1
            path_by_location[location] = path.parent / str(numbers[path]) / path.name
    name_by_path = assign_dataset_names(path_by_location.values())
    return {location: name_by_path[path] for location, path in path_by_location.items()}


def _build_naming_path(url: str) -> Path:
    """Return a path with the segments of `url`, whose stem is the name of its dataset."""
    source = parse_remote_source(url)
    *directories, file_name = source.path_segments
    if find_openml_task(url):
        directories = [f"{source.scheme}-{source.location}"]
    if source.selector or find_openml_task(url):
        file_name = f"{get_dataset_name(url)}.data"
    return Path("/", *directories, file_name)


def _build_sibling_url(url: str, relative_path: str) -> str | None:
    """Return the URL of `relative_path` in the directory of `url`, or None for an OpenML task."""
    directory, separator, _ = parse_remote_source(url).url.partition("?")[0].rpartition("/")
    return None if find_openml_task(url) else directory + separator + relative_path
