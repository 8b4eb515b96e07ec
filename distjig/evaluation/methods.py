"""The `[[method]]` tables of a suite: distjig with a set of options, or an external command."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

from distjig.config.custom_measure import is_measure_file
from distjig.config.options import parse_options
from distjig.core.errors import InputError
from distjig.evaluation.command import SolverCommand, parse_command
from distjig.evaluation.sweeps import (
    Settings,
    apply_defaults,
    expand_sweep,
    find_varying_keys,
    format_label,
)
from distjig.schemas import CONSTANT_TYPES

_SOLVE_DEFAULTS: Settings = {
    "method": "default",
    "measure": None,
    "model": None,
    "clustering": "single",
    "stitching": True,
}
_METHOD_DEFAULTS: Settings = {
    "name": "",
    "command": None,
    **_SOLVE_DEFAULTS,
    "constants": {},
    "give_count": False,
    "give_shape": False,
}


class SuiteMethod(NamedTuple):
    """One combination of the settings of a `[[method]]` table."""

    label: str  # `name`, and the values of the swept settings
    name: str
    columns: Settings  # its values in the batch's tables
    solver: SolverCommand | dict[str, Any]  # a dictionary has keyword arguments of `solve`
    measure_key: str = ""  # covers a custom measure's imports; random if it may read other data

    def list_input_files(self) -> list[Path]:
        """Return the files on which the method's results depend."""
        if isinstance(self.solver, SolverCommand):
            return self.solver.list_input_files()
        return [value for value in self.solver.values() if isinstance(value, Path)]


def read_methods(table: Any, suite_directory: Path) -> list[SuiteMethod]:
    """Return a method for each combination of the list values of one `[[method]]` table."""
    sweep = apply_defaults(table, _METHOD_DEFAULTS)
    table_name = sweep.pop("name")
    constants_sweep = sweep.pop("constants")
    if "command" in table:
        for key in (*_SOLVE_DEFAULTS, "constants"):
            if key in table:
                raise InputError(f"{key} is an option of distjig. Remove either it or command.")
    combinations = list(itertools.product(expand_sweep(sweep), expand_sweep(constants_sweep)))
    merged_combinations = [settings | constants for settings, constants in combinations]
    label_keys = find_varying_keys(merged_combinations, [*sweep, *constants_sweep])
    if not table_name and "method" in label_keys:
        label_keys.remove("method")  # its value is the name already

    methods = []
    for settings, constants in combinations:
        name = table_name or ("command" if settings["command"] else settings["method"])
        method_label = format_label(name, settings | constants, label_keys)
        if settings["command"]:
            method = _build_command_method(method_label, name, settings, suite_directory)
        else:
            method = _build_distjig_method(method_label, name, settings, constants, suite_directory)
        methods.append(method)
    return methods


def _build_command_method(
    method_label: str, name: str, settings: Settings, suite_directory: Path
) -> SuiteMethod:
    command = parse_command(settings["command"], suite_directory)
    columns = {
        "command": settings["command"],
        "give_count": command.has_placeholder("count"),
        "give_shape": command.has_placeholder("rows", "cols"),
    }
    for key, placeholders in (("give_count", "{count}"), ("give_shape", "{rows} and {cols}")):
        if settings[key] and not columns[key]:
            raise InputError(f"{key} is true, but command lacks {placeholders}.")
    return SuiteMethod(method_label, name, columns, command)


def _build_distjig_method(
    method_label: str, name: str, settings: Settings, constants: Settings, suite_directory: Path
) -> SuiteMethod:
    options = {key: settings[key] for key in _SOLVE_DEFAULTS}
    if options["model"]:
        options["model"] = _resolve_file("model", options["model"], suite_directory)
    if options["measure"] and is_measure_file(options["measure"]):
        options["measure"] = _resolve_file("measure", options["measure"], suite_directory)
        if options["measure"].suffix.lower() != ".py":
            raise InputError(
                f"measure {settings['measure']!r} is a score table, which fits one bag only. "
                "Name a .py file whose measure() returns the table."
            )
    if options["method"] == "paikin-tal" and not settings["give_count"]:
        raise InputError("method 'paikin-tal' requires the puzzle count. Set give_count = true.")
    # The count and the shape depend on the bag, so the options are validated with dummy values.
    shape = (1, 1) if settings["give_shape"] else None
    parsed_options = parse_options(**options, puzzles=1, shape=shape, constants=constants)
    columns = settings | {key: getattr(parsed_options.constants, key) for key in CONSTANT_TYPES}
    columns["algorithm"] = columns.pop("method")
    columns["measure"] = settings["measure"] or parsed_options.measure_name
    options["constants"] = constants
    return SuiteMethod(method_label, name, columns, options, repr(parsed_options.measure))


def _resolve_file(key: str, value: str, suite_directory: Path) -> Path:
    path = (suite_directory / Path(value).expanduser()).resolve()
    if not path.is_file():
        raise InputError(f"there is no {key} file {path}.")
    return path
