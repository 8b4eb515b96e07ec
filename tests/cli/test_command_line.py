"""Exit statuses, Ctrl-C during startup, process setup, and the escaping of file names."""

import resource
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import OTTERS, crop_photo, run_cli
from PIL import Image

from distjig.core.terminal import escape_control_characters

FAILING_SUITE = """
[[bags]]
pictures = ["picture.png"]
sizes = [1]

[[method]]
name = "failing"
command = "false"
"""
# Sends SIGINT during an import, through the function that the first argument names.
INTERRUPTED_IMPORT_SCRIPT = """
import os, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def send_sigint():
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(5)
def convert_to_import_error():
    try:
        send_sigint()
    except KeyboardInterrupt:
        raise ImportError("partially initialized")
def send_from_finalizer():
    type("Garbage", (), {"__del__": lambda self: send_sigint()})()
    time.sleep(5)
class Finder:
    def find_spec(self, name, *arguments):
        if name == "click":
            globals()[sys.argv[1]]()
sys.meta_path.insert(0, Finder())
from distjig.cli import main
main()
"""
# Prints the names of the imported modules at the first `gc.freeze`, and exits.
FREEZE_PROBE_SCRIPT = """
import gc, os, sys
def print_modules():
    print(*sys.modules, flush=True)
    os._exit(0)
gc.freeze = print_modules
from distjig.cli import main
main()
"""


@pytest.fixture
def image_path(tmp_path):
    Image.fromarray(crop_photo(OTTERS, 2, 2)).save(tmp_path / "picture.png")
    return tmp_path / "picture.png"


@pytest.mark.parametrize(
    "name", ["写真\u3000一.png", "عکس\u200cها\u200f.png", "a\u00a0b", "👩\u200d💻"]
)
def test_ordinary_characters_are_not_escaped(name):
    assert escape_control_characters(name) == name


@pytest.mark.parametrize("character", "\n\r\t\x1b\x7f\x85\x9b\u2028\u202e\u2066\udcff", ids=ascii)
def test_control_characters_are_escaped(character):
    assert escape_control_characters(f"a{character}b") == ascii(f"a{character}b")[1:-1]


def test_a_newline_in_a_file_name_does_not_start_a_line(tmp_path, image_path):
    (line,) = run_cli("mix", image_path, "-o", tmp_path / "a\nb").stdout.splitlines()
    assert line.endswith(r"a\nb")


@pytest.mark.parametrize("command", ["mix", "report"])
def test_a_disk_that_is_full_at_startup_exits_1(tmp_path, image_path, solution, command):
    solution.save(tmp_path / "out")
    arguments = [image_path, "-o"] if command == "mix" else []
    run = run_cli(
        command,
        *arguments,
        tmp_path / "out",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )
    assert run.returncode == 1
    assert f"distjig: Cannot write to {tmp_path / 'out'}: File too large." in run.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_standard_output_on_a_full_disk_exits_1(tmp_path, image_path):
    command = [sys.executable, "-m", "distjig", "mix", image_path, "-o", tmp_path / "out"]
    with Path("/dev/full").open("w") as stdout:
        run = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)
    assert run.returncode == 1
    (line,) = run.stderr.splitlines()
    assert line.startswith("distjig: Cannot write the output: No space left on device.")


def test_bench_exits_1_after_writing_its_tables_if_every_run_failed(tmp_path, image_path):
    suite = tmp_path / "suite.toml"
    suite.write_text(FAILING_SUITE)
    run = run_cli("bench", suite, "-o", tmp_path / "out", "--engine", "local", "--workers", 1)
    assert run.returncode == 1
    assert "Every run failed" in run.stderr
    assert set(pq.read_table(tmp_path / "out" / "bags.parquet")["status"].to_pylist()) == {"failed"}


@pytest.mark.parametrize(
    "function_name", ["send_sigint", "convert_to_import_error", "send_from_finalizer"]
)
def test_ctrl_c_during_startup_prints_no_traceback(function_name):
    command = [sys.executable, "-c", INTERRUPTED_IMPORT_SCRIPT, function_name]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (130, "distjig: interrupted.\n")


@pytest.mark.parametrize("arguments", [["solve"], ["solve", "--each"], ["bench"]], ids=" ".join)
def test_imports_are_frozen_before_the_work_starts(tmp_path, arguments):
    # The input is missing, so without an early freeze the command ends in an error.
    command = [sys.executable, "-c", FREEZE_PROBE_SCRIPT, *arguments, "missing", "-o", "out"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "distjig.solver" in run.stdout.split()


def test_plain_solve_does_not_import_arrow_compute(tmp_path, npy):
    code = "import distjig, sys; distjig.solve(*sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, npy, tmp_path / "out"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "pyarrow.compute" not in run.stdout.split()
