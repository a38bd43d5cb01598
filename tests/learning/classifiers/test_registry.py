"""Registration and lookup of classifiers."""

import pytest

from dmrun.learning.classifiers import CLASSIFIERS, get_base_classifier
from dmrun.learning.classifiers.registry import register_classifier
from dmrun.runner.unit_names import select_classifiers


def test_register_classifier_rejects_duplicate_name():
    tree_spec = get_base_classifier("tree")
    with pytest.raises(ValueError, match="'tree'"):
        register_classifier("tree", "A duplicate", fit_model=tree_spec.fit_model)
    assert CLASSIFIERS["tree"] is tree_spec


def test_get_base_classifier_rejects_blend():
    with pytest.raises(TypeError, match="'blend'"):
        get_base_classifier("blend")


def test_select_all_classifiers_excludes_only_blend():
    assert set(CLASSIFIERS) - set(select_classifiers("all")) == {"blend"}
