"""Parameter sweeps: validating a suite's TOML tables, and expanding lists into combinations."""

import difflib
import itertools
import math
from collections.abc import Mapping
from typing import Any

from distjig.core.errors import InputError

MAX_COMBINATIONS = 10_000
_UNSWEPT_KEYS = ("name", "constants", "metric")  # a list is not a valid value of these
# Numbers are validated together with their ranges, by the callers.
_TYPE_DESCRIPTIONS = {bool: "true or false", str: "a string in quotes", dict: "a table"}

Settings = dict[str, Any]


def ensure_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, or else a list of it alone."""
    return value if isinstance(value, list) else [value]


def apply_defaults(table: Any, defaults: Mapping[str, Any]) -> Settings:
    """Return `defaults` updated with `table`, whose keys and value types must match them.

    A default of None stands for an optional string.
    """
    if not isinstance(table, dict):
        raise InputError(f"{table!r} is not a table of keys and values.")
    for key, setting in table.items():
        if key not in defaults:
            if similar_keys := difflib.get_close_matches(key, defaults, 1):
                hint = f"Did you mean {similar_keys[0]}?"
            else:
                hint = f"The keys are {', '.join(defaults)}."
            raise InputError(f"there is no key {key!r}. {hint}")
        expected_type = str if defaults[key] is None else type(defaults[key])
        values = [setting] if key in _UNSWEPT_KEYS else ensure_list(setting)
        for value in values:
            if expected_type in _TYPE_DESCRIPTIONS and not isinstance(value, expected_type):
                description = _TYPE_DESCRIPTIONS[expected_type]
                raise InputError(f"{key} must be {description}, not {value!r}.")
    return {**defaults, **table}


def expand_sweep(settings: Settings) -> list[Settings]:
    """Return the Cartesian product of the list values of `settings`. The last key varies first."""
    choices = {key: ensure_list(value) for key, value in settings.items()}
    for key, values in choices.items():
        has_duplicate = any(value in values[:index] for index, value in enumerate(values))
        if not values or has_duplicate:
            raise InputError(f"{key} must list one or more values, each once; got {values!r}.")
    combination_count = math.prod(map(len, choices.values()))
    if combination_count > MAX_COMBINATIONS:
        raise InputError(
            f"its lists give {combination_count:,} combinations; the limit is {MAX_COMBINATIONS:,}."
        )
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def find_varying_keys(rows: list[Settings], keys: list[str]) -> list[str]:
    """Return those of `keys` whose value is not the same in all `rows`."""
    return [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]


def format_label(name: str, settings: Settings, keys: list[str]) -> str:
    """Return `name` with the values of `keys`, such as "worn (erode=2, rotate=false)"."""
    if not keys:
        return name
    assignments = ", ".join(f"{key}={format_setting(settings[key])}" for key in keys)
    return f"{name} ({assignments})"


def format_setting(value: object) -> str:
    """Return a setting's value as labels show it, such as "true", "none" or "0.5"."""
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
