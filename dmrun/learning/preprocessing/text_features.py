"""TF-IDF encoding of free text, on unigrams and bigrams of tokens."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dmrun.learning.preprocessing.feature_table import FeatureTable
from dmrun.learning.preprocessing.tokenization import TOKENIZER_VERSION, TOKENIZERS
from dmrun.utils.lazy_import import IMPORT_LOCK

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import CountVectorizer

LSA_COMPONENT_COUNT = 20
MIN_LSA_COMPONENT_STD = 1e-9
# A term is used only if it occurs in at least this many training rows.
MIN_DOCUMENT_FREQUENCY = 2


class TfidfEncoder(NamedTuple):
    """A fitted TF-IDF encoding of one text feature.

    Attributes
    ----------
    feature_index : int
        The text feature.
    terms : tuple of str
        The vocabulary of the training rows.
    idf : ndarray of shape (term_count,)
        The inverse document frequency of each term.
    tokenizer_version : int or None
        The key in `TOKENIZERS` of the tokenizer that produced `terms`.
    """

    feature_index: int
    terms: tuple[str, ...]
    idf: np.ndarray
    tokenizer_version: int | None

    def __call__(self, table: FeatureTable) -> "csr_matrix":
        """Encode `table` as a sparse matrix of shape (row_count, term_count)."""
        texts, text_indices = _get_unique_texts(table, self.feature_index)
        vectorizer = _create_vectorizer(self.tokenizer_version, self.terms)
        return _convert_to_tfidf(vectorizer.transform(texts)[text_indices], self.idf)


class TermCounts:
    """The count of each term in each row, so that the text is tokenized once for all splits.

    Parameters
    ----------
    table : FeatureTable
        The rows.
    feature_index : int
        The text feature.
    """

    def __init__(self, table: FeatureTable, feature_index: int) -> None:
        texts, text_indices = _get_unique_texts(table, feature_index)
        vectorizer = _create_vectorizer(TOKENIZER_VERSION)
        self.feature_index = feature_index
        # The placeholder "_" belongs to no row. It prevents an empty vocabulary.
        self.counts = vectorizer.fit_transform([*texts, "_"])[text_indices]
        self.terms = vectorizer.get_feature_names_out()

    def fit_tfidf(self, train_mask: np.ndarray) -> tuple[TfidfEncoder, "csr_matrix"]:
        """Fit the vocabulary and its weights to the training rows only, to prevent leakage.

        Parameters
        ----------
        train_mask : ndarray of shape (row_count,)
            The training rows.

        Returns
        -------
        encoder : TfidfEncoder
            The encoder for new rows.
        tfidf : csr_matrix of shape (row_count, term_count)
            The encoding of all rows.
        """
        frequencies = np.bincount(self.counts[train_mask].indices, minlength=len(self.terms))
        min_frequency = min(MIN_DOCUMENT_FREQUENCY, frequencies.max())
        term_indices = np.flatnonzero(frequencies >= min_frequency)
        idf = np.log((1 + train_mask.sum()) / (1 + frequencies[term_indices])) + 1
        terms = tuple(self.terms[term_indices])
        encoder = TfidfEncoder(self.feature_index, terms, idf, TOKENIZER_VERSION)
        return encoder, _convert_to_tfidf(self.counts[:, term_indices], idf)


def compute_lsa_components(table: FeatureTable, feature_index: int) -> np.ndarray:
    """Encode a text feature without labels, by latent semantic analysis.

    Parameters
    ----------
    table : FeatureTable
        The rows.
    feature_index : int
        The text feature.

    Returns
    -------
    ndarray of shape (row_count, component_count)
        At most `LSA_COMPONENT_COUNT` centred columns. Their total variance is the square root of
        that constant, which is equivalent to a few standardized features.
    """
    with IMPORT_LOCK:
        from sklearn.utils.extmath import randomized_svd

    _, tfidf = TermCounts(table, feature_index).fit_tfidf(np.ones(len(table.values), bool))
    component_count = min(LSA_COMPONENT_COUNT, *tfidf.shape)
    left_vectors, singular_values, _ = randomized_svd(tfidf, component_count, random_state=0)
    components = (left_vectors - left_vectors.mean(axis=0)) * singular_values
    components = components[:, components.std(axis=0) > MIN_LSA_COMPONENT_STD]
    return components / np.sqrt(components.var(axis=0).sum() / np.sqrt(LSA_COMPONENT_COUNT))


def _create_vectorizer(
    tokenizer_version: int | None, vocabulary: tuple[str, ...] | None = None
) -> "CountVectorizer":
    with IMPORT_LOCK:
        from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(
        vocabulary=vocabulary,
        ngram_range=(1, 2),
        tokenizer=TOKENIZERS[tokenizer_version],
        token_pattern=None,
        lowercase=False,
        dtype=np.float64,
    )


def _get_unique_texts(table: FeatureTable, feature_index: int) -> tuple[list[str], np.ndarray]:
    """Return the unique texts, and each row's index into them. A missing text is empty."""
    levels = table.features[feature_index].levels
    level_codes = table.get_level_codes(feature_index, len(levels))
    unique_codes, text_indices = np.unique(level_codes, return_inverse=True)
    return [levels[code] if code < len(levels) else "" for code in unique_codes], text_indices


def _convert_to_tfidf(term_counts: "csr_matrix", idf: np.ndarray) -> "csr_matrix":
    """Convert `term_counts` in place to sublinear TF-IDF weights with unit row norms."""
    with IMPORT_LOCK:
        from sklearn.preprocessing import normalize

    term_counts.data = (1 + np.log(term_counts.data)) * idf[term_counts.indices]
    return normalize(term_counts, copy=False)
