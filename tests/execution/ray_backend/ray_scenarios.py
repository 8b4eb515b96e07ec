"""Scenarios that start Ray. A test runs one in a new process, and parses its last line as JSON.

python ray_scenarios.py FUNCTION_NAME [ARGUMENT...]
"""

import importlib.util
import json
import operator
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import ray  # imported before distjig configures it, as in an application that uses Ray itself
from helpers import CITY, LAKE, OTTERS, ROOT, TEA, crop_photo, run_cli
from PIL import Image
from try_local import start_local_cluster

import distjig
from distjig.config.custom_measure import read_measure
from distjig.core.progress import Progress
from distjig.execution.ray_backend import nodes, ray_engine
from distjig.execution.ray_backend.embedded import start_embedded_ray
from distjig.execution.ray_backend.environment import set_environment
from distjig.execution.startup import start_engine
from distjig.inputs.tables import read_ray_dataset
from distjig.outputs import rendering
from distjig.search import ivf
from distjig.storage.png import encode_png

FAST_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}
MAX_EXACT_SEARCH_SIDES = 1000


def enable_ivf_search():
    """Make the driver and the workers use the IVF index for a small bag."""

    def wrap_entry_point(name):
        def run_task(*arguments):  # runs on a worker, whose `ray_engine` is not patched
            ivf.MAX_EXACT_SEARCH_SIDES = MAX_EXACT_SEARCH_SIDES
            return getattr(ray_engine, name)(*arguments)

        return run_task

    ivf.MAX_EXACT_SEARCH_SIDES = MAX_EXACT_SEARCH_SIDES
    for name in "_run_task", "_run_table_task":
        setattr(ray_engine, name, wrap_entry_point(name))


def mix_eroded_bag(out=None):
    return distjig.mix([crop_photo(TEA, 20, 12), crop_photo(CITY, 16, 12)], out, erode=1)


def run_embedded_ray(bag_path):
    """Solve on an embedded Ray, inspect its sockets, and connect to it with a wrong token."""
    initial_environment = dict(os.environ)
    enable_ivf_search()
    bag = mix_eroded_bag()
    solution = distjig.solve(bag, engine="ray")
    expected = distjig.solve(bag, engine="local", workers=1)
    result = {"matches_threads": solution.tables == expected.tables, "run": solution.run}
    with start_engine("ray", None, 2) as engine:
        address = ray.get_runtime_context().gcs_address
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        result["listening_addresses"] = [
            connection.laddr.ip
            for process in processes
            for connection in process.net_connections()
            if connection.status == "LISTEN"
        ]
        result["nested_engine"] = distjig.solve(bag.pixels[:20]).run["engine"]
        result["is_initialized_after_nested_solve"] = ray.is_initialized()
        environment = os.environ | {"RAY_AUTH_TOKEN": "0" * 64}
        run = run_cli(
            "solve", bag_path, "-o", "out", "--address", address, env=environment, timeout=30
        )
        result["wrong_token_status"] = run.returncode
        result["wrong_token_message"] = run.stderr
        result["worker_home"] = next(engine.map_tasks(os.getenv, [("HOME",)]))
    changed = {name for name, _ in os.environ.items() ^ initial_environment.items()}
    result["changed_variables"] = sorted(changed & {"HOME", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN"})
    children = psutil.Process().children(recursive=True)
    result["remaining_processes"] = [child.name() for child in children]
    return result


def kill_node(cluster, node):
    """Simulate a machine failure. Workers would otherwise outlive their raylet and still reply."""
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    raylet.suspend()  # so that it starts no new workers
    for worker in raylet.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    cluster.remove_node(node, allow_graceful=False)


def get_shard_node_ids(engine):
    return ray.get([actor.get_node_id.remote() for actor in engine.shards.actors.values()])


class FaultInjector(Progress):
    """Kills a shard actor at the start of each stage, and a node in two of the stages."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.engine = None
        self.stage = None
        self.has_advanced = False
        self.shard_nodes_by_stage = {}

    def create_engine(self, *arguments, engine_class=ray_engine.RayEngine):
        self.engine = engine_class(*arguments)
        return self.engine

    def begin_stage(self, stage, total=None):
        self.stage = stage
        self.has_advanced = False
        if self.engine and self.engine.shards.actors:
            self.shard_nodes_by_stage[stage] = get_shard_node_ids(self.engine)
            ray.kill(next(iter(self.engine.shards.actors.values())), no_restart=False)
        if stage == "stitching":
            self.kill_any_node(self.shard_nodes_by_stage[stage])

    def advance_steps(self, steps=1):
        if self.stage == "compatibility" and not self.has_advanced:
            self.has_advanced = True
            self.kill_any_node(self.engine.nodes.slot_node_ids)

    def kill_any_node(self, node_ids):
        node = next(node for node in self.cluster.worker_nodes if node.node_id in node_ids)
        kill_node(self.cluster, node)


def run_with_node_failures():
    """Solve on three worker nodes, of which two fail, and run a benchmark on the third."""
    enable_ivf_search()
    bag = mix_eroded_bag("bag")
    with start_local_cluster(3, **FAST_HEALTH_CHECKS) as cluster:
        worker_node_ids = sorted(node.node_id for node in cluster.worker_nodes)
        with start_engine("ray", cluster.address, None) as engine:
            engine.map_to_table(lambda: ((np.arange(1),), None), [()] * 3)
            has_shard_on_each_node = sorted(get_shard_node_ids(engine)) == worker_node_ids
        injector = FaultInjector(cluster)
        with mock.patch.object(ray_engine, "RayEngine", injector.create_engine):
            solution = distjig.solve("bag", "out", address=cluster.address, progress=injector)
        Path("suite.toml").write_text('[[bags]]\npictures = "demo"\nrepeats = 2\n')
        batch = distjig.bench("suite.toml", "batch", address=cluster.address)
    return {
        "matches_threads": solution.tables == distjig.solve(bag, engine="local").tables,
        "has_shard_on_each_node": has_shard_on_each_node,
        "shard_nodes_by_stage": injector.shard_nodes_by_stage,
        "run": solution.run,
        "bench_statuses": batch.bags["status"].to_pylist(),
    }


def install_other_version():
    """Return a directory for PYTHONPATH that has a stub of distjig 0.0.1."""
    package = Path("other", "distjig").absolute()
    package.mkdir(parents=True)
    (package / "__init__.py").write_text('__version__ = "0.0.1"')
    return package.parent


def run_with_version_mismatch(bag_path):
    """Run the command line against a cluster whose worker has another version."""
    driver_environment = dict(os.environ)
    os.environ["PYTHONPATH"] = str(install_other_version())
    with start_local_cluster(1) as cluster:
        driver_environment |= {
            "RAY_AUTH_TOKEN": os.environ["RAY_AUTH_TOKEN"],
            "RAY_ADDRESS": cluster.address,
            "PYTHONPATH": str(ROOT),
        }
        command = [Path(sys.executable).with_name("distjig"), "solve", bag_path, "-o", "out"]
        run = subprocess.run(
            command, env=driver_environment, capture_output=True, text=True, timeout=30
        )
    return {"status": run.returncode, "message": run.stderr}


class MessageRecorder(Progress):
    """Records the messages, and calls `callback` for each one that contains `trigger`."""

    def __init__(self, trigger, callback):
        self.messages = []
        self.trigger = trigger
        self.callback = callback

    def report_message(self, text):
        self.messages.append(text)
        if self.trigger in text:
            self.callback()


def get_task_node_id():
    time.sleep(0.1)
    return ray.get_runtime_context().get_node_id()


def run_with_changing_nodes():
    """Start without workers, add two, lose both, add one, and add one with another version."""
    import ray.autoscaler.sdk as autoscaler

    cpu_requests = []
    used_node_ids = set()
    request_resources = autoscaler.request_resources

    def record_request(num_cpus):
        cpu_requests.append(num_cpus)
        request_resources(num_cpus)

    def add_node(python_path=ROOT):
        with set_environment({"PYTHONPATH": str(python_path)}):
            cluster.add_node(num_cpus=1, object_store_memory=2**27)

    def run_tasks_until(condition):
        jobs = iter(lambda: None if condition() else (), None)
        for node_id in engine.map_tasks(get_task_node_id, jobs):
            used_node_ids.add(node_id)

    autoscaler.request_resources = record_request
    recorder = MessageRecorder("no node with a CPU", add_node)
    result = {"messages": recorder.messages, "cpu_requests": cpu_requests}
    with start_local_cluster(0, **FAST_HEALTH_CHECKS) as cluster:
        try:
            with start_engine("ray", cluster.address, None, recorder, 8) as engine:
                add_node()
                run_tasks_until(lambda: len(used_node_ids) == engine.workers == 2)
                for node in list(cluster.worker_nodes):
                    kill_node(cluster, node)
                run_tasks_until(lambda: len(used_node_ids) == 3)
                add_node(install_other_version())
                run_tasks_until(lambda: False)
        except distjig.DistjigError as error:
            result["error"] = str(error)
    return result


def run_inside_ray_application():
    """Solve inside a task; then while a finished task, and later an actor, holds the only CPU."""
    pixels = distjig.mix(crop_photo(TEA, 4, 5)).pixels
    with start_embedded_ray(1):
        run = ray.get(ray.remote(lambda: distjig.solve(pixels).run).remote())
        result = {"engine_in_task": run["engine"], "workers_in_task": run["workers"]}
        task = ray.remote(lambda: None)
        while ray.available_resources().get("CPU"):
            ray.get(task.remote())
        with (
            mock.patch.object(nodes, "FREE_CPU_TIMEOUT_SECONDS", 60),  # for a loaded machine
            start_engine("auto", None, None) as engine,
        ):
            result["engine_after_task"] = engine.name
        actor = ray.remote(num_cpus=1)(type("IdleActor", (), {})).remote()
        ray.get(actor.__ray_ready__.remote())
        while ray.available_resources().get("CPU"):
            time.sleep(0.05)
        recorder = MessageRecorder("Waiting", lambda: ray.kill(actor))
        result["engine_while_reserved"] = distjig.solve(pixels, progress=recorder).run["engine"]
        with start_engine("ray", None, None, recorder) as engine:
            result["value_after_wait"] = next(engine.map_tasks(abs, [(-1,)]))
    return result | {"messages": recorder.messages}


def run_with_limits():
    """Use a long TMPDIR and Slurm's memory limit, a deleted measure file, and unbounded retries."""
    with start_engine("ray", None, 1) as engine:
        resources = ray.cluster_resources()
        node = ray._private.worker._global_node
        spill_directory = json.loads(node._object_spilling_config)["params"]["directory_path"]
        directories = list(map(os.path.realpath, (node.get_logs_dir_path(), spill_directory)))
        function = read_measure("user/custom.py").implementation
        shutil.rmtree("user")
        (measure_value,) = engine.map_tasks(operator.call, [(engine.broadcast_value(function), 1)])
        # By default, Ray also retries a task without limit if its memory monitor kills it.
        retry_forever = ray.remote(max_retries=-1, retry_exceptions=[ZeroDivisionError])
        task = retry_forever(ray_engine._run_task)
        try:
            ray.get(task.remote(nodes.describe_local_build(), operator.floordiv, 1, 0), timeout=120)
        except distjig.DistjigError as error:
            retry_error = str(error)
        short_path = os.environ["RAY_TMPDIR"]
    return {
        "memory": resources["memory"] + resources["object_store_memory"],
        "directories": directories,
        "short_path": short_path,
        "measure_value": measure_value,
        "retry_error": retry_error,
    }


def run_out_of_memory():
    """Set a threshold of nearly 0, so that Ray's memory monitor kills every long task."""
    os.environ.update(
        RAY_task_oom_retry_delay_base_ms="1",
        RAY_memory_usage_threshold="0.0001",
        RAY_min_memory_free_bytes="-1",
    )
    try:
        with start_engine("ray", None, 1) as engine:
            list(engine.map_tasks(time.sleep, [(60,)]))
    except distjig.DistjigError as error:
        return str(error)


def run_default_ray():
    """Start Ray with its defaults, as the negative control of the test of contacted addresses."""
    del os.environ["RAY_TMPDIR"]
    ray.init(address="local", include_dashboard=False, num_cpus=1)
    time.sleep(1)
    ray.shutdown()


def load_as_dataset(tables):
    if importlib.util.find_spec("pandas"):  # Ray Data requires it, and distjig does not
        return distjig.load(importlib.import_module("ray.data").from_arrow(tables))
    blocks = SimpleNamespace(to_arrow_refs=lambda: [ray.put(table) for table in tables])
    return read_ray_dataset(SimpleNamespace(materialize=lambda: blocks), None)


def run_with_remote_reading():
    """Solve a file that workers can read, a file that differs for them, and a Ray Dataset."""
    rendering.PIXELS_PER_BAND = 70 * 28 * 28
    pixels = distjig.mix([crop_photo(LAKE), crop_photo(OTTERS, 7, 9)]).pixels
    expected = distjig.solve(pixels, engine="local")
    table = pa.table({"id": 1000 + np.arange(len(pixels)), "image": list(map(encode_png, pixels))})
    for name in ("shared", "other"):
        np.save(f"{name}.npy", pixels)
    results = {}
    with start_engine("ray", None, 2):
        bags = {name: distjig.load(f"{name}.npy") for name in ("shared", "other")}
        bags["dataset"] = load_as_dataset([table[:50], table[:0], table[50:]])
        mtime = Path("other.npy").stat().st_mtime_ns
        Path("other.npy").unlink()  # the driver still maps it, while workers open its replacement
        np.save("other.npy", pixels[::-1])
        os.utime("other.npy", ns=(mtime, mtime))  # as on a file system with coarse timestamps
        for name, bag in bags.items():
            solution = distjig.solve(bag, name, engine="ray")
            image = Image.open(Path(name, "puzzle-000.png")).convert("RGBA")
            has_same_columns = solution.placements["col"] == expected.placements["col"]
            results[name] = {
                "matches_threads": has_same_columns and np.array_equal(image, expected.images()[0]),
                "chunks_sent": solution.run["counts"]["parts_sent"],
                "piece_name": solution.placements["name"][60].as_py(),
            }
    return results


if __name__ == "__main__":
    scenario = globals()[sys.argv[1]]
    print(json.dumps(scenario(*sys.argv[2:])))
