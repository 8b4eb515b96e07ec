"""The deployment files in `cluster/`."""

import json
import os
import subprocess

import jsonschema
import yaml
from helpers import ROOT


def test_kuberay_job_enables_token_authentication():
    job = yaml.safe_load((ROOT / "cluster" / "rayjob.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"RAY_VERSION={cluster['rayVersion']}" in (ROOT / "cluster" / "Dockerfile").read_text()


def test_launcher_file_matches_ray_schema():
    import ray

    schema = json.loads(ROOT.joinpath(ray.__path__[0], "autoscaler", "ray-schema.json").read_text())
    launcher = yaml.safe_load((ROOT / "cluster" / "launcher.yaml").read_text())
    assert not list(jsonschema.Draft7Validator(schema).iter_errors(launcher))


def test_cluster_files_disable_usage_statistics(tmp_path):
    expected = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}
    assignments = {f"{name}={value}" for name, value in expected.items()}
    launcher = yaml.safe_load((ROOT / "cluster" / "launcher.yaml").read_text())
    (tmp_path / "ray").write_text("#!/bin/sh\nenv\n")
    (tmp_path / "ray").chmod(0o755)
    # `ray up` exports the operator's setting before it runs a start command.
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "RAY_USAGE_STATS_ENABLED": "1"}
    for command in launcher["head_start_ray_commands"] + launcher["worker_start_ray_commands"]:
        output = subprocess.check_output(command, shell=True, env=environment, text=True)
        assert assignments <= set(output.split())
    assert assignments <= set((ROOT / "cluster" / "Dockerfile").read_text().split())
    job = yaml.safe_load((ROOT / "cluster" / "rayjob.yaml").read_text())
    (head,) = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    assert {entry["name"]: entry["value"] for entry in head["env"]} == expected
