"""The Ray engine: network isolation, fault tolerance, scaling and error messages."""

import ipaddress
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from helpers import ROOT, run_cli

from distjig.execution.startup import start_engine

SCENARIO_SCRIPT = ROOT / "tests" / "execution" / "ray_backend" / "ray_scenarios.py"
# A command prefix for a new network namespace, with a default route on an unconnected interface.
NAMESPACE_COMMAND = [
    *("unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-ec"),
    "ip link set lo up; ip link add out type veth peer name end; ip link set end up;"
    "ip addr add 192.0.2.2/24 dev out; ip link set out up;"
    'ip route add default dev out; "$@"; exit',
    "sh",
]


def can_trace_network():
    if not all(map(shutil.which, ("unshare", "ip", "strace"))):
        return False
    return subprocess.run([*NAMESPACE_COMMAND, "true"], capture_output=True).returncode == 0


requires_tracing = pytest.mark.skipif(not can_trace_network(), reason="needs root, ip and strace")


def run_scenario(function_name, directory, *arguments, prefix=()):
    """Return the result of a function of `ray_scenarios.py`, run in a new process."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "cluster", ROOT / "tests"])),
        "HOME": str(directory),
        "RAY_TMPDIR": str(directory / "absent"),  # as on a machine that never ran Ray
    }
    command = [*prefix, sys.executable, SCENARIO_SCRIPT, function_name, *arguments]
    run = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout.splitlines()[-1])


def build_trace_prefix(log_path):
    calls = "trace=connect,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "-qq", "--seccomp-bpf", "-s0", "-e", calls, "-o", log_path]
    return [*NAMESPACE_COMMAND, *strace]


def select_non_loopback(addresses):
    parsed = {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in addresses}
    return [address for address in parsed if not address.is_loopback]


def read_contacted_addresses(log_path):
    return re.findall(r'(?:inet_addr\(|AF_INET6, )"([0-9a-f.:]+)"', log_path.read_text())


@pytest.fixture(scope="module")
def embedded_run(tmp_path_factory, bag):
    directory = tmp_path_factory.mktemp("embedded")
    np.save(directory / "bag.npy", bag.pixels)
    prefix = build_trace_prefix(directory / "calls") if can_trace_network() else ()
    return directory, run_scenario("run_embedded_ray", directory, "bag.npy", prefix=prefix)


@pytest.mark.ray
@pytest.mark.slow
def test_embedded_ray_matches_threads_and_is_isolated(embedded_run):
    directory, result = embedded_run
    assert result["matches_threads"]
    assert result["run"]["engine"] == "ray"
    assert min(result["run"]["counts"][name] for name in ("actors", "tasks", "shard_queries")) > 0
    assert result["listening_addresses"]
    assert not select_non_loopback(result["listening_addresses"])
    assert result["nested_engine"] == "ray"
    assert result["is_initialized_after_nested_solve"]
    assert result["wrong_token_status"] == 1
    assert "refused the token" in result["wrong_token_message"]
    assert "RAY_AUTH_MODE=disabled" in result["wrong_token_message"]
    assert result["worker_home"] == str(directory)
    assert result["changed_variables"] == result["remaining_processes"] == []
    assert not (directory / ".ray").exists()


@pytest.mark.ray
@pytest.mark.slow
@requires_tracing
def test_embedded_ray_contacts_only_loopback(embedded_run):
    directory, _ = embedded_run
    addresses = read_contacted_addresses(directory / "calls")
    assert addresses
    assert not select_non_loopback(addresses)


@pytest.mark.ray
@requires_tracing
def test_trace_detects_the_traffic_of_default_ray(tmp_path):
    run_scenario("run_default_ray", tmp_path, prefix=build_trace_prefix(tmp_path / "calls"))
    assert select_non_loopback(read_contacted_addresses(tmp_path / "calls"))


@pytest.mark.ray
@pytest.mark.parametrize("trigger_process", ["gcs_server", "ray::"])
def test_ctrl_c_leaves_no_process_and_no_result(tmp_path, npy, trigger_process):
    out = tmp_path / "out"
    solver = psutil.Popen(
        [sys.executable, "-m", "distjig", "solve", npy, "-o", out, "--engine", "ray"],
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    descendants = set()
    is_triggered = False
    while not is_triggered and solver.poll() is None:
        time.sleep(0.02)
        with suppress(psutil.Error):
            children = solver.children(recursive=True)
            descendants.update(children)
            is_triggered = any(
                trigger_process in "".join(child.cmdline()[:1]) for child in children
            )
    os.killpg(solver.pid, signal.SIGINT)
    assert b"Traceback" not in solver.communicate(timeout=60)[1]
    assert solver.returncode == 130
    assert not [
        process
        for process in descendants
        if process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    ]
    assert not out.exists()


@pytest.mark.ray
@pytest.mark.slow
def test_lost_shards_and_nodes_do_not_change_the_result(tmp_path):
    result = run_scenario("run_with_node_failures", tmp_path)
    assert result["matches_threads"]
    assert result["has_shard_on_each_node"]
    shard_nodes = result["shard_nodes_by_stage"]
    assert len(set(shard_nodes["segmentation"])) > 1
    assert set(shard_nodes["stitching"]) - set(shard_nodes["clustering"])
    assert result["run"]["counts"]["parts_read_by_workers"] > 0
    assert result["bench_statuses"] == ["ok", "ok"]


@pytest.mark.ray
@pytest.mark.slow
def test_worker_with_another_version_is_rejected(tmp_path, npy):
    result = run_scenario("run_with_version_mismatch", tmp_path, npy)
    assert result["status"] == 1
    assert "has distjig 0.0.1" in result["message"]


@pytest.mark.ray
@pytest.mark.slow
def test_engine_tracks_nodes_that_join_and_leave(tmp_path):
    result = run_scenario("run_with_changing_nodes", tmp_path)
    assert result["cpu_requests"] == [8, 0]
    assert sum("no node with a CPU" in message for message in result["messages"]) == 2
    assert "has distjig 0.0.1" in result["error"]


@pytest.mark.ray
@pytest.mark.slow
def test_solve_in_a_ray_application_neither_nests_tasks_nor_starves(tmp_path):
    result = run_scenario("run_inside_ray_application", tmp_path)
    assert result["engine_in_task"] == result["engine_while_reserved"] == "local"
    assert result["workers_in_task"] == result["value_after_wait"] == 1
    assert result["engine_after_task"] == "ray"
    assert "Waiting for Ray: other work holds all of its CPUs." in result["messages"]


@pytest.mark.ray
@pytest.mark.slow
def test_embedded_ray_honors_tmpdir_and_slurm_and_runs_local_modules(tmp_path, monkeypatch):
    temporary_directory = tmp_path / ("long" * 30)
    temporary_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1500")
    (tmp_path / "user").mkdir()
    (tmp_path / "user" / "offsets.py").write_text("def add(value): return value + 41")
    (tmp_path / "user" / "custom.py").write_text("from offsets import add as measure")
    result = run_scenario("run_with_limits", tmp_path)
    assert result["memory"] <= 1500 * 2**20
    assert all(path.startswith(str(temporary_directory)) for path in result["directories"])
    assert not os.path.lexists(result["short_path"])
    assert not list(temporary_directory.iterdir())
    assert result["measure_value"] == 42
    assert "A Ray node ran out of memory" in result["retry_error"]


@pytest.mark.ray
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Ray's memory monitor needs Linux")
def test_task_killed_by_the_memory_monitor_raises_an_error(tmp_path):
    assert "A Ray node ran out of memory" in run_scenario("run_out_of_memory", tmp_path)


def test_jobs_api_address_selects_the_local_engine(monkeypatch, caplog):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:8265")
    with start_engine("auto", None, 1) as engine:
        assert engine.name == "local"
    assert "stays on this machine" in caplog.text


@pytest.mark.parametrize("is_listening", [False, True])
def test_address_without_ray_is_reported(tmp_path, npy, is_listening):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        address = f"127.0.0.1:{server.getsockname()[1]}"
        run = run_cli("solve", npy, "-o", tmp_path / "out", "--address", address)
    assert run.returncode == 1
    assert "Cannot reach a Ray cluster at 127.0.0.1" in run.stderr


@pytest.mark.ray
@pytest.mark.slow
def test_workers_read_files_and_datasets_and_write_images(tmp_path):
    assert run_scenario("run_with_remote_reading", tmp_path) == {
        "shared": {"matches_threads": True, "chunks_sent": 0, "piece_name": "shared.npy"},
        "other": {"matches_threads": True, "chunks_sent": 1, "piece_name": "other.npy"},
        "dataset": {"matches_threads": True, "chunks_sent": 0, "piece_name": "1060"},
    }
