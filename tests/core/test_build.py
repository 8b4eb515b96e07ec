"""One fingerprint of code and weights, in checkpoint keys and in the check of Ray nodes."""

import shutil

import pytest

from distjig.core import build
from distjig.pipeline.checkpoints import compute_checkpoint_key


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    directory = tmp_path / "distjig"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(build.PACKAGE_DIRECTORY, directory, ignore=ignored)
    monkeypatch.setattr(build, "PACKAGE_DIRECTORY", directory)
    yield directory
    build.compute_build_fingerprint.cache_clear()


def test_each_weight_file_and_source_changes_keys_and_node_description(package_copy):
    from distjig.execution.ray_backend.nodes import describe_local_build

    def compute_keys():
        build.compute_build_fingerprint.cache_clear()
        return compute_checkpoint_key(None, []), describe_local_build.__wrapped__()

    paths = [*package_copy.rglob("*.npz"), package_copy / "solver.py"]
    assert len(paths) >= 10
    keys = [compute_keys()]
    for path in paths:
        path.write_bytes(path.read_bytes() + b"\n")
        keys.append(compute_keys())
    assert [len(set(column)) for column in zip(*keys, strict=True)] == [len(keys)] * 2


def test_fingerprint_ignores_location_caches_and_editor_files(package_copy):
    expected = build.hash_build_files(package_copy)
    moved = package_copy.rename(package_copy.with_name("moved"))
    (moved / "__pycache__").mkdir()
    (moved / "__pycache__" / "kernel.nbc").write_bytes(b"code")
    (moved / ".#solver.py").symlink_to("missing")
    assert build.hash_build_files(moved) == expected
