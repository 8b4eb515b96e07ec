"""An external solver: a command line that reads a bag and writes its placements."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from distjig.core.errors import DistjigError, InputError
from distjig.execution.machine_failures import MachineError, describe_scratch_error
from distjig.inputs.bag import Bag
from distjig.storage.paths import expand_local_path
from distjig.storage.png import encode_png

INPUT_PLACEHOLDERS = ("bag", "array", "tiles")
PLACEHOLDERS = (*INPUT_PLACEHOLDERS, "out", "count", "rows", "cols", "rotate", "width", "height")
PLACEMENTS_FILES = ("placements.parquet", "placements.csv")
MAX_OUTPUT_TAIL_BYTES = 300  # of a failed command's output, in its error message
_PLACEHOLDER_PATTERN = re.compile(r"\{([a-z]+)\}")


class SolverCommand(NamedTuple):
    """A program and its arguments, which may contain placeholders such as `{bag}`.

    It runs without a shell, so special characters in a substituted path have no effect.
    """

    arguments: list[str]
    working_directory: Path  # that of the suite file

    def has_placeholder(self, *names: str) -> bool:
        """Return whether any argument contains the placeholder of any of `names`."""
        return any(f"{{{name}}}" in argument for name in names for argument in self.arguments)

    def find_executable(self) -> str | None:
        """Return the program's path. The directory of this Python is searched before PATH."""
        program = expand_local_path(self.arguments[0])
        if "/" in self.arguments[0]:
            return shutil.which(self.working_directory / program)
        return shutil.which(program, path=Path(sys.executable).parent) or shutil.which(program)

    def list_input_files(self) -> list[Path]:
        """Return the existing files that the arguments name, such as the solver's script."""
        paths = [self.working_directory / argument for argument in self.arguments]
        return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113

    def solve_bag(
        self, bag: Bag, bag_path: Path, output_directory: Path, hints: Mapping[str, int]
    ) -> tuple[Path, float]:
        """Run the command, and return the placements file that it wrote and its time in seconds.

        `bag_path` is the saved bag. `hints` has the values of the numeric placeholders.
        """
        values = {
            **hints,
            **self._export_bag(bag, bag_path),
            "bag": bag_path,
            "out": output_directory,
        }
        program, *arguments = (
            _PLACEHOLDER_PATTERN.sub(lambda match: str(values[match[1]]), argument)
            for argument in self.arguments
        )
        with tempfile.TemporaryFile() as output_file:
            start_time = time.perf_counter()
            exit_status = subprocess.call(
                [self.find_executable() or program, *arguments],
                cwd=self.working_directory,
                stdin=subprocess.DEVNULL,
                stdout=output_file,
                stderr=output_file,
            )
            seconds = time.perf_counter() - start_time
            output_size = output_file.seek(0, os.SEEK_END)
            output_file.seek(max(0, output_size - MAX_OUTPUT_TAIL_BYTES))
            output_tail = " ".join(output_file.read().decode(errors="replace").split())
        if exit_status:
            raise DistjigError(f"The command ended with status {exit_status}. {output_tail}")
        for name in PLACEMENTS_FILES:
            if (output_directory / name).is_file():
                return output_directory / name, seconds
        raise DistjigError(
            f"The command wrote no {' or '.join(PLACEMENTS_FILES)} into {{out}}. {output_tail}"
        )

    def _export_bag(self, bag: Bag, bag_path: Path) -> dict[str, Path]:
        """Return the paths of `{array}` and `{tiles}`, and write those that the command uses."""
        array_path = bag_path.with_name("array.npy")
        tiles_directory = bag_path.with_name("png")
        try:
            if self.has_placeholder("array"):
                np.save(array_path, bag.pixels)
            if self.has_placeholder("tiles"):
                tiles_directory.mkdir()
                for piece_index, pixels in enumerate(bag.pixels):
                    (tiles_directory / f"{piece_index}.png").write_bytes(encode_png(pixels))
        except OSError as error:
            raise MachineError(describe_scratch_error(error)) from None
        return {"array": array_path, "tiles": tiles_directory}


def parse_command(text: str, suite_directory: Path) -> SolverCommand:
    """Split and validate `text`. Append `{bag}` if it has no input, and `{out}` if no output."""
    try:
        command = SolverCommand(shlex.split(text), suite_directory.resolve())
    except ValueError as error:
        raise InputError(f"command {text!r} cannot be split into arguments: {error}.") from None
    for name in _PLACEHOLDER_PATTERN.findall(text):
        if name not in PLACEHOLDERS:
            raise InputError(
                f"command has the placeholder {{{name}}}, "
                f"which is none of: {', '.join(PLACEHOLDERS)}."
            )
    if not command.arguments or not command.find_executable():
        raise InputError(f"command {text!r} names no program that can be run.")
    if not command.has_placeholder(*INPUT_PLACEHOLDERS):
        command.arguments.append("{bag}")
    if not command.has_placeholder("out"):
        command.arguments.append("{out}")
    return command
