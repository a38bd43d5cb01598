"""The trials of a search space as work units of their own, and their stored form."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from dmrun.learning.classifiers.separate_trials import CandidateOutcome
from dmrun.learning.model_selection.trials import format_params_json
from dmrun.learning.models.base import ScoredPredictions
from dmrun.runner.jobs.work_units import ClassifierUnit


@dataclass(frozen=True)
class TrialUnit(ClassifierUnit):
    """One candidate of a classifier. Its id does not depend on the other candidates."""

    kind = "trial"


def split_into_trials(unit: ClassifierUnit) -> ClassifierUnit:
    """Return `unit` with a `TrialUnit` for each candidate, from which its result is assembled."""
    template = TrialUnit(**{field.name: getattr(unit, field.name) for field in fields(unit)})
    trials = tuple(
        replace(template, candidates=(params,), keep_rows=False) for params in unit.candidates or ()
    )
    return replace(unit, execution=replace(unit.execution, trials=trials))


def serialize_outcomes(outcomes: Sequence[CandidateOutcome]) -> bytes:
    """Encode a trial's `outcomes`, one for each search, as an ``.npz`` file without pickles."""
    records = []
    arrays = {}
    for index, outcome in enumerate(outcomes):
        best_params = [json.loads(format_params_json(params)) for params in outcome.best_params]
        records.append(outcome._replace(best_params=best_params, predictions=None)._asdict())
        if outcome.predictions:
            arrays[f"labels{index}"] = outcome.predictions.labels
            arrays[f"scores{index}"] = outcome.predictions.scores
    arrays["records"] = np.frombuffer(json.dumps(records).encode(), np.uint8)
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def deserialize_outcomes(payload: bytes) -> list[CandidateOutcome]:
    """Decode a result of `serialize_outcomes`."""
    outcomes = []
    with np.load(io.BytesIO(payload), allow_pickle=False) as arrays:
        for index, record in enumerate(json.loads(arrays["records"].tobytes())):
            if f"labels{index}" in arrays:
                labels = arrays[f"labels{index}"]
                record["predictions"] = ScoredPredictions(labels, arrays[f"scores{index}"])
            outcomes.append(CandidateOutcome(**record))
    return outcomes
