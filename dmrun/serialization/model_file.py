"""Reading and writing model files.

A model file has a line with the format version, a line with the SHA-256 checksum of the payload,
and the payload. The payload is an npz archive: the codec's entries as JSON, and then its arrays.
"""

import hashlib
import io
import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dmrun.datasets.writers import validate_output_path
from dmrun.learning.models.pipeline import BlendedModel
from dmrun.learning.preprocessing.feature_table import FeatureTable
from dmrun.serialization.codec import deserialize_artifact, serialize_artifact
from dmrun.serialization.model_artifact import ModelArtifact
from dmrun.utils.atomic_files import open_atomic
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit

# Format 2 adds optional fields to format 1, which an older reader would ignore.
MODEL_FORMAT_VERSION = 2
MAGIC_BYTES = b"dmrun model, format "
MODEL_FILE_SUFFIX = ".dmrun"
MAX_VERSION_LINE_BYTES = 20
MAX_CHECKSUM_LINE_BYTES = 80
# An upper bound on the npy header size of each array in the archive.
ARRAY_HEADER_BYTES = 200

CORRUPT_MODEL_MESSAGE = (
    "the model file is corrupt or truncated. Copy the file again, or retrain the model."
)


def is_model_file(path: Path) -> bool:
    """Return whether `path` is a readable file with a model's magic bytes or suffix.

    The suffix is sufficient, so that a corrupt model is not parsed as a dataset.
    """
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    if path.suffix.lower() == MODEL_FILE_SUFFIX:
        return True
    with path.open("rb") as file:
        return file.read(len(MAGIC_BYTES)) == MAGIC_BYTES


def check_model_path(path: Path, input_paths: Iterable[Path] = ()) -> None:
    """Check that a model can be written to a path without overwriting other data.

    Parameters
    ----------
    path : Path
        The output path, with any suffix. It can be an existing model file or an empty file.
    input_paths : iterable of Path, default=()
        The files that must not be overwritten.

    Raises
    ------
    InputError
        If the directory does not exist, or `path` is an input or any other existing file.
    """
    validate_output_path(path, [path.suffix.lower()], input_paths)
    if not path.exists():
        return
    is_replaceable = path.is_file() and (is_model_file(path) or path.stat().st_size == 0)
    if not is_replaceable:
        raise InputError(
            f"{path} exists and is not a model file, so it will not be overwritten. "
            "Choose another output path."
        )


def write_model(artifact: ModelArtifact, path: Path) -> None:
    """Write a model file atomically.

    Parameters
    ----------
    artifact : ModelArtifact
        The model to save.
    path : Path
        The output path, which must pass `check_model_path`.

    Raises
    ------
    InputError
        If `path` is invalid, or the model is not serializable or exceeds the size limit.
    """
    check_model_path(path)
    payload = _encode_payload(artifact)
    with open_atomic(path) as file:
        file.write(b"%b%d\n%b\n" % (MAGIC_BYTES, MODEL_FORMAT_VERSION, _compute_checksum(payload)))
        file.write(payload)


def read_model(path: Path) -> ModelArtifact:
    """Read and validate a model file, without executing any code from it.

    Parameters
    ----------
    path : Path
        A file that `write_model` wrote.

    Returns
    -------
    ModelArtifact

    Raises
    ------
    InputError
        If the file is unreadable, is not a model, has a newer format or is corrupt. The message
        does not include `path`.
    """
    payload = _read_verified_payload(path)
    try:
        artifact = _decode_payload(payload)
        is_valid = _is_valid_artifact(artifact)
    except Exception as error:
        # A file from another program can have a correct checksum and cause any exception.
        raise InputError(CORRUPT_MODEL_MESSAGE) from error
    if not is_valid:
        raise InputError(CORRUPT_MODEL_MESSAGE)
    return artifact


def _compute_checksum(payload: bytes) -> bytes:
    return hashlib.sha256(payload).hexdigest().encode()


def _encode_payload(artifact: ModelArtifact) -> bytes:
    try:
        entries, arrays = serialize_artifact(artifact)
    except TypeError as error:
        raise InputError(f"the model cannot be saved: {error}.") from error
    json_array = np.frombuffer(json.dumps(entries).encode(), np.uint8)
    uncompressed_size = sum(array.nbytes + ARRAY_HEADER_BYTES for array in (json_array, *arrays))
    hint = "A model of this size cannot be loaded. Use another classifier or fewer training rows."
    check_limit("uncompressed bytes", uncompressed_size, hint)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, json_array, *arrays)
    return buffer.getvalue()


def _decode_payload(payload: bytes) -> ModelArtifact:
    with np.load(io.BytesIO(payload), allow_pickle=False) as archive:
        uncompressed_size = sum(member.file_size for member in archive.zip.infolist())
        check_limit("uncompressed bytes", uncompressed_size)
        json_array, *arrays = (archive[f"arr_{index}"] for index in range(len(archive.files)))
    return deserialize_artifact(json.loads(json_array.tobytes()), arrays)


def _read_verified_payload(path: Path) -> bytes:
    """Return the payload of `path`, after checking the magic bytes, version and checksum."""
    try:
        with path.open("rb") as file:
            prefix = file.read(len(MAGIC_BYTES))
            # A file that ends inside the magic bytes is reported below as truncated.
            if not prefix or not MAGIC_BYTES.startswith(prefix):
                raise InputError(
                    "the file is not a model file, or it is corrupt. Use a file that "
                    "`dmrun train` or `Classifier.save` wrote."
                )
            version = file.readline(MAX_VERSION_LINE_BYTES).strip()
            checksum = file.readline(MAX_CHECKSUM_LINE_BYTES).strip()
            payload = file.read()
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}).") from error
    if version.isdigit() and int(version) > MODEL_FORMAT_VERSION:
        raise InputError(
            f"the model file has format {int(version)}, but this version of dmrun supports up to "
            f"format {MODEL_FORMAT_VERSION}. Upgrade dmrun."
        )
    supported_versions = [b"%d" % number for number in range(1, MODEL_FORMAT_VERSION + 1)]
    if version not in supported_versions or checksum != _compute_checksum(payload):
        raise InputError(CORRUPT_MODEL_MESSAGE)
    return payload


def _is_valid_artifact(artifact: ModelArtifact) -> bool:
    """Return whether shapes and indices are consistent. Compiled kernels do not check bounds."""
    model = artifact.model
    weight_count = len(model.weights) if isinstance(model, BlendedModel) else 1
    if weight_count == 0 or len(model.members) != weight_count:
        return False
    features = artifact.input_schema.features
    missing_value_row = FeatureTable(np.full((1, len(features)), np.nan), features)
    for member in model.members:
        column_count = member.transformer(missing_value_row).shape[1]
        if not member.model.is_valid(column_count, len(artifact.class_names)):
            return False
    return True
