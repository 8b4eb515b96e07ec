"""Tracking a Ray cluster's worker nodes as they join and leave, and checking their builds."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distjig.core.errors import DistjigError
from distjig.execution.limits import get_core_count
from distjig.execution.ray_backend.wait_reporter import WaitReporter

NODE_POLL_SECONDS = 1.0
# After this time, work starts without an unchecked node, or the wait for that node is reported.
BUILD_CHECK_TIMEOUT_SECONDS = 5.0
FREE_CPU_TIMEOUT_SECONDS = 2.0  # Ray keeps a finished task's CPU reserved for 0.5 s
FREE_CPU_POLL_SECONDS = 0.05
STALL_REPORT_SECONDS = 30.0  # without a finished task


def _create_build_probe() -> Callable[[], str]:
    """Return a function that describes the distjig of the process that calls it.

    It is nested so that it is pickled by value, and thus runs on a node without distjig too.
    """

    def describe_build() -> str:
        from importlib import import_module

        try:
            version = import_module("distjig").__version__
        except ImportError, AttributeError:
            return "no distjig"
        try:
            fingerprint = import_module("distjig.core.build").compute_build_fingerprint()
        except ImportError:
            fingerprint = "unknown"
        return f"distjig {version} (build {fingerprint})"

    return describe_build


describe_local_build = cache(_create_build_probe())


def require_build(driver_build: str, node_build: str, node_name: str) -> None:
    """Raise DistjigError if the builds differ, since results would then depend on scheduling."""
    if node_build != driver_build:
        raise DistjigError(
            f"The Ray node {node_name} has {node_build}, but the driver has {driver_build}. "
            "Install the same distjig on every node."
        )


def choose_fallback_thread_count(report_message: Callable[[str], None]) -> int:
    """Return how many local threads to use instead of an initialized Ray, or 0 to use Ray."""
    context = ray.get_runtime_context()
    if context.worker.mode == ray.WORKER_MODE:  # the caller has distributed the work already
        resources = context.get_assigned_resources()  # type: ignore[no-untyped-call]
        return max(1, int(resources.get("CPU", 1)))
    if not _wait_for_free_cpu():
        report_message("Other work holds all of Ray's CPUs, so distjig runs on local threads.")
        return get_core_count()
    return 0


def _wait_for_free_cpu() -> bool:
    """Return False if the cluster has CPUs and all stay reserved for FREE_CPU_TIMEOUT_SECONDS."""
    deadline = time.monotonic() + FREE_CPU_TIMEOUT_SECONDS
    while _are_all_cpus_reserved():
        if time.monotonic() >= deadline:
            return False
        time.sleep(FREE_CPU_POLL_SECONDS)
    return True


def _are_all_cpus_reserved() -> bool:
    untyped_ray: Any = ray
    return bool(
        untyped_ray.cluster_resources().get("CPU", 0) >= 1
        and untyped_ray.available_resources().get("CPU", 0) < 1
    )


class NodeMonitor:
    """Polls the cluster while the driver waits, and allocates at most `max_cpus` CPU slots.

    Only nodes whose build has been verified get slots.
    """

    def __init__(self, max_cpus: int | None, report_message: Callable[[str], None]) -> None:
        self.slot_node_ids: list[str] = []  # the node of each CPU in use
        self.used_node_ids: set[str] = set()  # every node that has ever had a slot
        self.max_in_flight_tasks = 1
        self.max_node_memory_bytes = 0
        self._max_cpus = max_cpus
        self._report_message = report_message
        self._live_nodes: dict[str, Any] = {}  # the entries of `ray.nodes()` with a CPU, by ID
        self._pending_probes: dict[Any, str] = {}  # node IDs, by object reference
        self._probed_node_ids: set[str] = set()
        self._verified_node_ids: set[str] = set()
        self._last_poll_time = 0.0
        self._remote_probe = ray.remote(num_cpus=0)(_create_build_probe())

    def wait_for_first_node(self) -> None:
        """Block until there is a slot, and briefly for any other nodes that are being verified."""
        self._poll_cluster()
        if not _wait_for_free_cpu():
            self._report_message("Waiting for Ray: other work holds all of its CPUs.")
        # An autoscaler starts a first node only for a pending task.
        placeholder_task = None if self._live_nodes else ray.remote(lambda: None).remote()
        reporter = WaitReporter(self._report_message)
        while not self.slot_node_ids or (
            self._pending_probes and reporter.elapsed_seconds < BUILD_CHECK_TIMEOUT_SECONDS
        ):
            if self._pending_probes:
                ray.wait(list(self._pending_probes), timeout=NODE_POLL_SECONDS)
            else:
                time.sleep(NODE_POLL_SECONDS)
            self._poll_cluster()
            if not self._live_nodes:
                reporter.report_no_nodes()
            elif not self.slot_node_ids:
                reporter.report_reason(
                    "its nodes are starting, or setting up their runtime_env",
                    BUILD_CHECK_TIMEOUT_SECONDS,
                )
        if placeholder_task:
            ray.cancel(placeholder_task)

    def wait_for_any(self, references: list[Any]) -> tuple[list[Any], list[Any]]:
        """Return a list of one ready reference and a list of the others, like `ray.wait`."""
        reporter = WaitReporter(self._report_message)
        while True:
            ready, remaining = ray.wait(references, timeout=NODE_POLL_SECONDS)
            if time.monotonic() - self._last_poll_time >= NODE_POLL_SECONDS:
                self._poll_cluster()
            if ready:
                return ready, remaining
            if not self._live_nodes:
                reporter.report_no_nodes()
            elif reporter.is_due(STALL_REPORT_SECONDS):
                reason = "no task has finished"
                if _are_all_cpus_reserved():
                    reason += ", and none of its CPUs is free"
                reporter.report_reason(reason, STALL_REPORT_SECONDS)

    def raise_on_build_mismatch(self) -> None:
        """Raise DistjigError if a new node has another build, which can explain a task's error."""
        self._poll_cluster()
        if self._pending_probes:
            self._wait_for_probes(BUILD_CHECK_TIMEOUT_SECONDS)
            self._poll_cluster()

    def _poll_cluster(self) -> None:
        """Update the live nodes, probe new ones, verify finished probes, and reallocate slots."""
        self._last_poll_time = time.monotonic()
        self._live_nodes = {
            node["NodeID"]: node
            for node in ray.nodes()  # type: ignore[no-untyped-call]
            if node["Alive"] and node["Resources"].get("CPU", 0) >= 1
        }
        for node_id in self._live_nodes.keys() - self._probed_node_ids:
            strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
            probe = self._remote_probe.options(scheduling_strategy=strategy).remote()
            self._pending_probes[probe] = node_id
            self._probed_node_ids.add(node_id)
        if self._pending_probes:
            for probe in self._wait_for_probes(timeout=0):
                self._verify_node(self._pending_probes.pop(probe), probe)
        self._allocate_slots()

    def _wait_for_probes(self, timeout: float) -> list[Any]:
        """Return the pending probes that finish within `timeout` seconds."""
        probes = list(self._pending_probes)
        return ray.wait(probes, num_returns=len(probes), timeout=timeout)[0]

    def _verify_node(self, node_id: str, probe: Any) -> None:
        try:
            node_build = ray.get(probe)
        except ray.exceptions.RuntimeEnvSetupError:
            raise
        except ray.exceptions.RayError as error:
            if isinstance(error, ray.exceptions.OutOfMemoryError) and not self._verified_node_ids:
                raise  # there is no other node to use
            self._probed_node_ids.remove(node_id)  # it is probed again, unless it has died
        else:
            address = self._live_nodes.get(node_id, {}).get("NodeManagerAddress", node_id)
            require_build(describe_local_build(), node_build, address)
            self._verified_node_ids.add(node_id)

    def _allocate_slots(self) -> None:
        """Allocate slots on the live verified nodes. If there is none, the allocation stays."""
        node_resources = {
            node_id: self._live_nodes[node_id]["Resources"]
            for node_id in self._live_nodes.keys() & self._verified_node_ids
        }
        if not node_resources:
            return
        # The order is round-robin, so that even a few slots are on different nodes.
        cpus = sorted(
            (cpu_index, node_id)
            for node_id, resources in node_resources.items()
            for cpu_index in range(int(resources["CPU"]))
        )
        self.slot_node_ids = [node_id for _, node_id in cpus[: self._max_cpus]]
        self.used_node_ids.update(self.slot_node_ids)
        # A second task is queued per slot, unless Ray could run it on a CPU beyond `max_cpus`.
        tasks_per_slot = 2 if len(self.slot_node_ids) == len(cpus) else 1
        self.max_in_flight_tasks = tasks_per_slot * len(self.slot_node_ids)
        self.max_node_memory_bytes = int(
            max(resources.get("memory", 0) for resources in node_resources.values())
        )
