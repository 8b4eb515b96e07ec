"""Invalidation, corruption, eviction and the location of the on-disk kernel cache."""

import os
import subprocess
import sys

import pytest

from distjig.kernels.disk_cache import MAX_FILES_PER_KERNEL, _EntryFiles, _EntryKey

MODULE_SOURCES = {
    "steps": "STEP = 1",
    "identity": """
from distjig.core.jitable import mark_jitable
@mark_jitable
def copy_number(number): return number + 0
""",
    "unrelated": "def get_greeting(): return 'hello'",
    "scoring": """
from numba.extending import overload
def score(value): ...
@overload(score)
def _score(value):
    scorer = value.instance_class.scorer
    return lambda value: scorer(value)
""",
    "measure": """
from typing import NamedTuple
from distjig.kernels.jit import jit_helper
@jit_helper
def _scale_value(value): return value.number * 10
class Value(NamedTuple):
    number: int
    scorer = _scale_value
""",
    "adding": """
from distjig.kernels.jit import jit_kernel
from example.identity import copy_number
from example.scoring import score
from example.steps import STEP
from example.unrelated import get_greeting
@jit_kernel
def add(value): return copy_number(score(value)) + STEP
""",
}
PROGRAM = """
from distjig.kernels.jit import report_compilation
from example.adding import add
from example.measure import Value
with report_compilation(lambda text: print("compiled", end=" ")):
    print(add(Value(2)))
"""


@pytest.fixture
def package(tmp_path):
    (tmp_path / "example").mkdir()
    for name, source in MODULE_SOURCES.items():
        (tmp_path / "example" / f"{name}.py").write_text(source)
    return tmp_path / "example"


def run_program(package, prelude="", **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", prelude + PROGRAM]
    return subprocess.check_output(
        command, cwd=package.parent, env=environment | variables, text=True
    )


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_kernel_is_recompiled_only_when_a_dependency_changes(package):
    assert run_program(package) == "compiled 21\n"
    replace_text(package / "unrelated.py", "hello", "goodbye")
    assert run_program(package) == "21\n"
    replace_text(package / "steps.py", "1", "2")
    assert run_program(package) == "compiled 22\n"
    replace_text(package / "measure.py", "10", "20")
    assert run_program(package) == "compiled 42\n"
    replace_text(package / "identity.py", "0", "100")
    assert run_program(package) == "compiled 142\n"
    replace_text(package / "adding.py", "@jit_kernel", "\n@jit_kernel")
    assert run_program(package) == "compiled 142\n"
    (entry,) = package.glob("__pycache__/*")  # each revision replaced the previous one
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)
    assert run_program(package) == "compiled 142\n"


def test_kernel_is_recompiled_after_an_edit_to_an_ir_helper(package):
    helper_source = "from numba.core import cgutils\ndef get_greeting(): return 'hello'"
    (package / "unrelated.py").write_text(helper_source)
    assert run_program(package) == "compiled 21\n"
    replace_text(package / "unrelated.py", "hello", "goodbye")
    assert run_program(package) == "compiled 21\n"


def test_failed_write_does_not_restore_stale_code(package):
    assert run_program(package) == "compiled 21\n"
    replace_text(package / "adding.py", "+ STEP", "- STEP")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    assert (
        run_program(package, prelude=limit) == "compiled 19\n"
    )  # an index would fit, the code does not
    assert run_program(package) == "compiled 19\n"


def test_processors_that_share_a_directory_never_load_each_others_code(package):
    generic = {"NUMBA_CPU_NAME": "generic"}
    assert run_program(package) == "compiled 21\n"
    (host_entry,) = package.glob("__pycache__/*")
    assert run_program(package, **generic) == "compiled 21\n"
    (generic_entry,) = set(package.glob("__pycache__/*")) - {host_entry}
    assert [run_program(package), run_program(package, **generic)] == ["21\n", "21\n"]
    generic_entry.write_bytes(host_entry.read_bytes())
    assert run_program(package, **generic) == "compiled 21\n"


def test_the_oldest_files_of_a_kernel_are_evicted(tmp_path):
    entries = _EntryFiles(str(tmp_path), "kernel")
    keys = [_EntryKey(str(index), "") for index in range(MAX_FILES_PER_KERNEL + 2)]
    for index, key in enumerate(keys):
        entries.save(key, index)
        os.utime(entries._get_path(key), (index, index))
    assert len(list(tmp_path.iterdir())) == MAX_FILES_PER_KERNEL
    assert [entries.load(key) for key in keys[2:]] == list(range(2, len(keys)))


def test_cache_uses_a_private_directory_if_package_and_home_are_read_only(package, tmp_path):
    (package / "__pycache__").touch()  # a file with the directory's name blocks even root
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(package / "__pycache__"))
    environment["TMPDIR"] = str(tmp_path)
    assert [run_program(package, **environment), run_program(package, **environment)] == [
        "compiled 21\n",
        "21\n",
    ]
    next(tmp_path.glob("distjig-kernels-*")).chmod(
        0o777
    )  # another user could have written code there
    assert run_program(package, **environment) == "compiled 21\n"


def test_kernels_are_compiled_despite_numba_disable_jit(package):
    assert run_program(package, NUMBA_DISABLE_JIT="1") == "compiled 21\n"


def test_a_cached_kernel_may_call_code_that_allocates(package):
    (package / "identity.py").write_text(
        "import numba, numpy\n"
        "@numba.njit(_nrt=True)\n"
        "def copy_number(number): return int(numpy.ones(number).sum())\n"
    )
    assert [run_program(package), run_program(package)] == ["compiled 21\n", "21\n"]
