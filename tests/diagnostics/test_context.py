import numpy as np
import pytest

from dmrun.diagnostics import ExplanationContext
from tests.support.helpers import make_problem
from tests.support.synthetic_boundaries import make_product_interaction
from tests.support.synthetic_cases import generate_case


@pytest.mark.extended
def test_context_subsamples_large_dataset_with_same_folds():
    table, y, bayes_error = generate_case((make_product_interaction,), 9000, 2, seed=0)
    full_problem = make_problem(table.X.to_numpy(), y, folds=5)
    context = ExplanationContext(full_problem, np.arange(9000))

    subsample = context.problem
    input_fold_ids = full_problem.fold_ids[np.argsort(full_problem.input_indices)]
    blend_error = context.comparator.compute_loss(context.models.blend_probabilities)[0]
    assert subsample.row_count == 5000
    assert (subsample.fold_ids == input_fold_ids[subsample.input_indices]).all()
    assert blend_error == pytest.approx(bayes_error, abs=0.025)
