"""The content hash of a dataset. Result ids depend on every byte that is hashed here."""

import hashlib
from collections.abc import Iterator

import numpy as np

from dmrun.learning.model_selection.labelled_data import LabelledData, get_default_positive_class
from dmrun.learning.preprocessing.tokenization import TOKENIZER_VERSION


def compute_fingerprint(data: LabelledData) -> str:
    """Return a 128-bit hexadecimal hash of every field of `data` that can change a result."""
    digest = hashlib.blake2b(digest_size=16)
    for chunk in _iterate_content_chunks(data):
        digest.update(chunk)
    return digest.hexdigest()


def _iterate_content_chunks(data: LabelledData) -> Iterator[bytes]:
    """Yield the bytes to hash. An optional field of `data` adds no bytes when it is unset."""
    yield bytes(len(feature.levels) > 0 for feature in data.features)
    for feature, column in zip(data.features, data.values.T):
        missing_mask = np.isnan(column)
        # Give all NaNs one bit pattern, and convert -0.0 to 0.0.
        yield np.where(missing_mask, np.nan, column + 0.0).tobytes()
        if feature.kind == "text":
            yield repr(feature.levels).encode()
            yield b"tokenizer %d" % TOKENIZER_VERSION
        if not feature.has_levels and missing_mask.any() and len(np.unique(column)) == 2:
            # The measures encode a constant column with missing values as an indicator.
            yield b"flag"
    yield data.labels.tobytes()
    if data.groups is not None:
        yield data.groups.tobytes()
    if data.sample_weights is not None:
        yield b"weights" + data.sample_weights.tobytes()
    if data.times is not None:
        yield b"times" + data.times.tobytes()
    for train_indices, test_indices in data.predefined_splits:
        yield b"training" + train_indices.tobytes() + b"tested" + test_indices.tobytes()
    class_codes = tuple(map(str, range(len(data.class_names))))
    default_positive_class = get_default_positive_class(data.labels, class_codes)
    if data.positive_class_index not in (None, default_positive_class):
        yield b"positive %d" % data.positive_class_index
    if data.test_data is not None:
        yield b"test"
        yield from _iterate_content_chunks(data.test_data)
