"""Smoke test of an installed distjig: run each feature that depends on a library once."""

import json
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import distjig
from distjig.core.progress import Progress


class InterruptAtStitching(Progress):
    """Simulates Ctrl-C after the first checkpoints have been saved."""

    def begin_stage(self, stage: str, total: int | None = None) -> None:
        if stage == "stitching":
            raise KeyboardInterrupt


def run_command(command: str) -> str:
    """Run the installed `distjig` with the arguments in `command`, and return its stdout."""
    print(f"Python {sys.version.split()[0]}: distjig {command}", flush=True)
    return subprocess.check_output(
        [Path(sys.executable).with_name("distjig"), *command.split()], text=True
    )


with tempfile.TemporaryDirectory() as directory, chdir(directory):
    assert "--puzzles" in run_command("solve --help")
    run_command("demo -o demo")
    with suppress(KeyboardInterrupt):
        distjig.solve("demo/bag", "resumed", progress=InterruptAtStitching())
    run_command("solve demo/bag -o resumed --engine ray --workers 1")
    assert json.loads(Path("resumed/run.json").read_text())["resumed"]
    assert json.loads(run_command("score resumed --truth demo/bag --json"))["neighbour"] > 0.9
    run_command("report resumed --truth demo/bag")
    run_command("bench demo --only distjig --bag 0 -o batch")
    assert Path(run_command("report batch").partition(": ")[2].strip()).is_file()
