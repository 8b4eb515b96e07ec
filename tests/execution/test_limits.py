"""Memory and core limits from cgroups, Slurm and `workers`, and portability of imports."""

import re

import pytest
from helpers import LAKE, ROOT, crop_photo, cut_photo_tiles

import distjig
from distjig import solver
from distjig.execution import limits

GIGABYTE = 2**30


@pytest.mark.parametrize(
    ("membership", "files", "variables"),
    [
        (
            "0::/user.slice/solve.service",
            {
                "user.slice/memory.max": GIGABYTE,
                "user.slice/solve.service/memory.max": "max",
                "user.slice/solve.service/cpu.max": "250000 100000",
                "user.slice/cpu.max": "max 100000",
            },
            {},
        ),
        (
            "4:memory:/slurm/job_7/step_0\n2:cpu,cpuacct:/docker/outside",
            {
                "memory/slurm/job_7/memory.limit_in_bytes": GIGABYTE,
                "memory/slurm/job_7/step_0/memory.limit_in_bytes": 2**63 - 4096,
                "cpu/cpu.cfs_quota_us": 300000,
                "cpu/cpu.cfs_period_us": 100000,
            },
            {},
        ),
        (
            "1:cpu:/",
            {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000},
            {"MEM_PER_CPU": 256, "CPUS_ON_NODE": 4, "CPUS_PER_TASK": 3},
        ),
    ],
    ids=["systemd", "cgroup v1", "Slurm without cgroups"],
)
def test_limits_are_read_from_cgroups_and_slurm(
    tmp_path, monkeypatch, membership, files, variables
):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(limits, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    assert (limits.get_memory_limit(), limits.get_core_count()) == (GIGABYTE, 3)


def test_core_limits_nest_and_are_restored():
    core_count = limits.get_core_count()
    with limits.limit_cores(core_count + 1):
        assert limits.get_core_count() == core_count
    with limits.limit_cores(1), limits.limit_cores(None), limits.limit_cores(2):
        assert limits.get_core_count() == 1
    assert limits.get_core_count() == core_count


def test_workers_limits_cores_while_reading(monkeypatch):
    core_counts = []

    def record_cores(*arguments):
        core_counts.append(limits.get_core_count())
        return distjig.load(*arguments)

    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.setattr(limits, "_list_cgroup_directories", lambda controller: [])
    monkeypatch.setattr(solver, "load", record_cores)
    distjig.solve(cut_photo_tiles(crop_photo(LAKE, 2, 2)), workers=3, engine="local")
    assert core_counts == [3]


def test_no_top_level_import_is_unix_only():
    pattern = re.compile(r"^(import|from) (resource|fcntl|pwd|grp|termios|pty|select)\b", re.M)
    sources = ROOT.glob("distjig/**/*.py")
    assert not [path for path in sources if pattern.search(path.read_text())]
