"""The keys of ``[classifier.NAME]`` that determine how a classifier is run."""

from typing import Annotated

from pydantic import AfterValidator, Field

from dmrun.runner.sweep.tables.base import BaseSpec, TimeLimit

# Ray's smallest unit of a resource.
MIN_GPU_FRACTION = 0.0001
MAX_MEMORY_GB = 10**6


def _check_gpu_count(gpu_count: float) -> float:
    is_fraction = MIN_GPU_FRACTION <= gpu_count < 1
    if not is_fraction and gpu_count % 1:
        raise ValueError(
            f"expected an integer, or a fraction from {MIN_GPU_FRACTION} to 1, but got {gpu_count}."
        )
    return gpu_count


class ExecutionSpec(BaseSpec):
    """The resources, time limit and fallback of a classifier."""

    num_cpus: Annotated[int, Field(ge=1)] = 1
    num_gpus: Annotated[float, Field(ge=0), AfterValidator(_check_gpu_count)] = 0
    memory_gb: Annotated[float, Field(gt=0, le=MAX_MEMORY_GB)] | None = None
    time_limit: TimeLimit | None = None
    fallback: str | None = None
