"""The `Executor` that runs tasks on Ray, each on a node that the driver selects.

Ray's own scheduler keeps assigning tasks to an unresponsive node, which blocks the queued tasks
until the node is declared dead. It would also not tell the driver which tasks to resubmit.
"""

import uuid
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import ray
from ray import exceptions
from ray.actor import ActorHandle
from ray.remote_function import RemoteFunction
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dmrun.datasets.dataset import Dataset
from dmrun.runner.cluster.heartbeat_actor import Heartbeat, HeartbeatActor
from dmrun.runner.cluster.ray_backend.autoscaling import (
    AutoscalerRequest,
    is_autoscaler_launching_nodes,
)
from dmrun.runner.cluster.scheduling.batches import Batch
from dmrun.runner.cluster.scheduling.executor import Executor
from dmrun.runner.cluster.scheduling.node_state import Node, NodeInfo
from dmrun.runner.cluster.trial_loader import TrialLoader
from dmrun.runner.cluster.worker_task import (
    ChunkPayload,
    DatasetReference,
    TaskOptions,
    TaskResult,
    run_batch,
)
from dmrun.runner.execution.retry_policy import FailureCause
from dmrun.runner.jobs.execution_options import ResourceRequest
from dmrun.runner.jobs.generator_spec import GeneratorSpec
from dmrun.runner.sweep.plan import SweepPlan

# The first match applies, because some of these types are subclasses of others.
_CAUSE_BY_ERROR_TYPE: dict[type[BaseException], FailureCause] = {
    exceptions.OutOfMemoryError: FailureCause.MEMORY_PRESSURE,
    exceptions.RuntimeEnvSetupError: FailureCause.SETUP_FAILED,
    # An exception in a unit is returned as a result, so it never raises RayTaskError.
    exceptions.RayTaskError: FailureCause.SETUP_FAILED,
    exceptions.WorkerCrashedError: FailureCause.WORKER_DIED,
    exceptions.ActorDiedError: FailureCause.WORKER_DIED,
}


class RayExecutor(Executor):
    """Runs batches and heartbeats in the current Ray session.

    Parameters
    ----------
    plan : SweepPlan
        The plan that the batches refer to.
    local_scratch_directory : Path or None
        The scratch directory if this machine is the only node. The driver then computes heartbeats
        without an actor, and sends no requests to the autoscaler.
    trial_loader : TrialLoader, optional
        The source of the stored trials, if a batch assembles a search.
    """

    def __init__(
        self,
        plan: SweepPlan,
        local_scratch_directory: Path | None,
        trial_loader: TrialLoader | None = None,
    ) -> None:
        self._trial_loader = trial_loader
        self._plan = plan
        self.is_local = local_scratch_directory is not None
        self._unique_name = uuid.uuid4().hex
        self._local_heartbeat_actor = (
            HeartbeatActor(local_scratch_directory) if local_scratch_directory else None
        )
        self._remote_function: Any = ray.remote(max_retries=0)(run_batch)
        self._remote_actor_class: Any = ray.remote(num_cpus=0)(HeartbeatActor)
        self._pinned_functions: dict[tuple[str, int, float, ResourceRequest], RemoteFunction] = {}
        self._heartbeat_actors: dict[str, ActorHandle] = {}
        self._result_refs: dict[Future, ray.ObjectRef] = {}
        self._dataset_refs: dict[int, ray.ObjectRef] = {}
        self._autoscaler_request = AutoscalerRequest()

    def list_nodes(self) -> dict[str, NodeInfo]:
        nodes = {}
        for ray_node in ray.nodes():
            if not ray_node["Alive"]:
                continue
            resources = ray_node["Resources"]
            core_count = int(resources.get("CPU", 0))
            if core_count:
                nodes[ray_node["NodeID"]] = NodeInfo(
                    address=ray_node["NodeManagerAddress"],
                    core_count=core_count,
                    memory_bytes=resources.get("memory", 0),
                    gpu_count=int(resources.get("GPU", 0)),
                )
        return nodes

    def submit_batch(self, node: Node, batch: Batch, options: TaskOptions) -> Future[TaskResult]:
        cache_key = (node.id, node.setup_failure_count, options.memory_bytes, options.request)
        if cache_key not in self._pinned_functions:
            self._pinned_functions[cache_key] = self._remote_function.options(
                num_cpus=options.request.core_count,
                num_gpus=options.request.gpu_count,
                memory=options.memory_bytes,
                **_build_placement_options(node),
            )
        payloads, dataset_refs = self._build_payloads(batch)
        result_ref = self._pinned_functions[cache_key].remote(options, payloads, *dataset_refs)
        return self._create_future(result_ref)

    def cancel_task(self, future: Future[TaskResult]) -> None:
        ray.cancel(self._result_refs.pop(future), force=True)

    def request_heartbeat(self, node: Node) -> Future[Heartbeat]:
        if self._local_heartbeat_actor:
            future: Future[Heartbeat] = Future()
            future.set_result(self._local_heartbeat_actor.get_heartbeat())
            return future
        if node.id not in self._heartbeat_actors:
            library_names = tuple(self._plan.plugin_library_versions)
            actor_class = self._remote_actor_class.options(**_build_placement_options(node))
            self._heartbeat_actors[node.id] = actor_class.remote(library_names=library_names)
        return self._create_future(self._heartbeat_actors[node.id].get_heartbeat.remote())

    def stop_heartbeat_actor(self, node: Node) -> None:
        actor = self._heartbeat_actors.pop(node.id, None)
        if actor:
            ray.kill(actor)

    def release_result(self, future: Future) -> None:
        self._result_refs.pop(future, None)

    def clear_dataset_references(self) -> None:
        # Ray fetches an object from any node that has a copy, even from an unresponsive one.
        self._dataset_refs.clear()

    def request_resources(
        self, task_counts: Mapping[ResourceRequest, int], slot_counts: Mapping[ResourceRequest, int]
    ) -> None:
        if not self.is_local:
            self._autoscaler_request.update_task_counts(task_counts, slot_counts)

    def is_launching_nodes(self) -> bool:
        return is_autoscaler_launching_nodes()

    def classify_failure(self, error: BaseException) -> FailureCause:
        if getattr(error, "actor_init_failed", False):
            return FailureCause.SETUP_FAILED
        for error_type, cause in _CAUSE_BY_ERROR_TYPE.items():
            if isinstance(error, error_type):
                return cause
        return FailureCause.NODE_LOST

    def close(self) -> None:
        self._autoscaler_request.cancel_request()

    def _build_payloads(self, batch: Batch) -> tuple[list[ChunkPayload], list[ray.ObjectRef]]:
        """Return the payloads of `batch`, and references to the datasets that they index."""
        payloads = []
        dataset_refs: list[ray.ObjectRef] = []
        loader = self._trial_loader
        chunks = loader.attach_trials(batch) if loader else ((chunk, []) for chunk in batch.chunks)
        for chunk, stored_trials in chunks:
            dataset_config = self._plan.dataset_configs[chunk.dataset_config_index]
            data = dataset_config.source.data
            source: GeneratorSpec | DatasetReference
            if isinstance(data, Dataset):
                source = DatasetReference(len(dataset_refs), f"{self._unique_name}-{id(data)}")
                dataset_refs.append(self._upload_dataset(data))
            else:
                source = data
            payloads.append(
                ChunkPayload(
                    repeat_ids=dataset_config.repeat_ids,
                    source=source,
                    transforms=dataset_config.source.transforms,
                    repeat_indices=chunk.repeat_indices,
                    pickled_units=chunk.unit_group.pickled_units,
                    stored_trials=stored_trials,
                )
            )
        return payloads, dataset_refs

    def _upload_dataset(self, dataset: Dataset) -> ray.ObjectRef:
        if id(dataset) not in self._dataset_refs:
            self._dataset_refs[id(dataset)] = ray.put(dataset)
        return self._dataset_refs[id(dataset)]

    def _create_future(self, result_ref: ray.ObjectRef) -> Future:
        future = result_ref.future()
        self._result_refs[future] = result_ref
        return future


def _build_placement_options(node: Node) -> dict[str, object]:
    options: dict[str, object] = {
        "scheduling_strategy": NodeAffinitySchedulingStrategy(node.id, soft=False)
    }
    if node.setup_failure_count:
        # Ray caches the failure of a runtime environment for minutes, so each retry must differ.
        options["runtime_env"] = {"env_vars": {"DMRUN_SETUP": str(node.setup_failure_count)}}
    return options
