"""Reading a suite: a TOML file that specifies bags, and the methods to run on them."""

import math
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from distjig.config.options import (
    MIN_PIECE_SIZE,
    check_choice,
    check_number,
    parse_pair,
    parse_piece_size,
)
from distjig.core.errors import InputError
from distjig.evaluation.columns import BAG_SETTINGS
from distjig.evaluation.image_sampling import MAX_BAGS, resolve_images, sample_bags
from distjig.evaluation.image_sets import DATASETS_DIRECTORY, list_set_names
from distjig.evaluation.methods import SuiteMethod, read_methods
from distjig.evaluation.summary import METRIC_LABELS
from distjig.evaluation.sweeps import (
    Settings,
    apply_defaults,
    ensure_list,
    expand_sweep,
    find_varying_keys,
    format_label,
)
from distjig.schemas import DEGRADATION_TYPES
from distjig.storage.paths import expand_local_path
from distjig.synthetic.bag_degradation import BagDegradation

TIMEOUT_RANGE_SECONDS = (0.001, 10**6)

_SUITE_DEFAULTS = {"timeout": 3600, "metric": "enas", "bags": [], "method": [{"name": "distjig"}]}
# The keys of a `[[bags]]` table. A list is a sweep, except in the sampling keys.
_SAMPLING_DEFAULTS = {"name": "", "pictures": [], "sizes": [1], "repeats": 0, "seeds": [0]}
_MIX_DEFAULTS = {
    "piece_size": 28,
    "fit": 0,
    "rotate": True,
    **{key: getattr(BagDegradation(), key) for key in DEGRADATION_TYPES},
}
_SWEEP_DEFAULTS = {**_MIX_DEFAULTS, "hide_size": False, "least_pieces": 0}
_SAMPLING_RANGES = {"sizes": (1, MAX_BAGS), "repeats": (0, MAX_BAGS), "seeds": (0, math.inf)}


class BagSpec(NamedTuple):
    """Everything that determines one bag, so that every method gets the same pieces."""

    bag_index: int
    group: str  # its table's name, and the settings in which groups of that name differ
    image_paths: list[Path]
    seed: int
    settings: Settings  # its values in the batch's tables

    @property
    def mix_options(self) -> Settings:
        """The settings that are keyword arguments of `mix`."""
        return {key: self.settings[key] for key in _MIX_DEFAULTS}


class Suite(NamedTuple):
    """A suite with its sweeps expanded."""

    bags: list[BagSpec]
    methods: list[SuiteMethod]
    timeout: float  # of one run, in seconds
    metric: str  # by which the methods are ranked


class _BagsTable(NamedTuple):
    sampling: Settings  # the values of the sampling keys
    combinations: list[Settings]  # of the other keys


def read_suite(name: str, data_directory: Path | None) -> Suite:
    """Read and validate the suite file, or the bundled suite, `name`.

    The standard image sets are read from `data_directory`, or downloaded if that is None.
    """
    path = _find_suite_file(name)
    with _prefix_errors(str(path)):
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"it is not TOML in UTF-8. {error}") from None
        settings = apply_defaults(document, _SUITE_DEFAULTS)
        check_number("timeout", settings["timeout"], *TIMEOUT_RANGE_SECONDS)
        if not settings["bags"] or not settings["method"]:
            raise InputError("a suite needs at least one [[bags]] table, and a method.")
        check_choice("metric", settings["metric"], list(METRIC_LABELS))
        methods = _read_method_tables(ensure_list(settings["method"]), path.parent)
        bags_tables = []
        for number, table in enumerate(ensure_list(settings["bags"]), 1):
            with _prefix_errors(f"[[bags]] {number}"):
                bags_tables.append(_read_bags_table(table))
        bag_specs = _build_bag_specs(bags_tables, path.parent, data_directory)
    return Suite(bag_specs, methods, settings["timeout"], settings["metric"])


def _find_suite_file(name: str) -> Path:
    if expand_local_path(name).is_file():
        return expand_local_path(name)
    bundled_paths = {path.stem: path for path in (DATASETS_DIRECTORY / "suites").glob("*.toml")}
    if name not in bundled_paths:
        raise InputError(
            f"There is no suite file {name}. Bundled suites: {', '.join(sorted(bundled_paths))}."
        )
    return bundled_paths[name]


@contextmanager
def _prefix_errors(location: str) -> Iterator[None]:
    """Prefix an InputError with `location`, and replace a leading option with its suite key."""
    try:
        yield
    except InputError as error:
        message = re.sub(r"^--([a-z-]+)", lambda match: match[1].replace("-", "_"), str(error))
        raise InputError(f"{location}: {message}") from None


def _read_method_tables(tables: list[Any], suite_directory: Path) -> list[SuiteMethod]:
    methods_by_label: dict[str, SuiteMethod] = {}
    for number, table in enumerate(tables, 1):
        with _prefix_errors(f"[[method]] {number}"):
            for method in read_methods(table, suite_directory):
                if method.label in methods_by_label:
                    raise InputError(f"another method has the name {method.label!r}.")
                methods_by_label[method.label] = method
    return list(methods_by_label.values())


def _read_bags_table(table: Any) -> _BagsTable:
    table = apply_defaults(table, _SAMPLING_DEFAULTS | _SWEEP_DEFAULTS)
    sampling = {key: ensure_list(table[key]) for key in ("pictures", *_SAMPLING_RANGES)}
    _check_sampling(sampling)
    group_name = table["name"] or ", ".join(sampling["pictures"])
    combinations = [
        _normalize_settings(settings) | {"group_name": group_name}
        for settings in expand_sweep({key: table[key] for key in _SWEEP_DEFAULTS})
    ]
    return _BagsTable(sampling, combinations)


def _check_sampling(sampling: Settings) -> None:
    for key, (minimum, maximum) in _SAMPLING_RANGES.items():
        if not sampling[key]:
            raise InputError(f"{key} must list one or more values; got [].")
        for value in sampling[key]:
            if (key, value) != ("sizes", "all"):
                check_number(key, value, minimum, maximum, whole=True)
    if len(sampling["repeats"]) not in (1, len(sampling["sizes"])):
        raise InputError(
            f"repeats must be one number, or one for each of the sizes; got {sampling['repeats']}."
        )
    names = sampling["pictures"]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"pictures must name files, directories or sets ({', '.join(list_set_names())}); "
            f"got {names!r}."
        )


def _normalize_settings(settings: Settings) -> Settings:
    """Validate one combination, and return it with `piece_size` and `fit` as canonical strings."""
    piece_size = parse_piece_size(settings["piece_size"])
    BagDegradation(**{key: settings[key] for key in DEGRADATION_TYPES}).check_values(*piece_size)
    check_number("least_pieces", settings["least_pieces"], 0, 2**62, whole=True)
    fit = None
    if settings["fit"]:
        fit_size = parse_pair("fit", settings["fit"], "N or WxH in pixels", MIN_PIECE_SIZE)
        fit = _format_size(*fit_size)
    return settings | {"piece_size": _format_size(*piece_size), "fit": fit}


def _format_size(width: int, height: int) -> str:
    return str(width) if width == height else f"{width}x{height}"


def _build_bag_specs(
    tables: list[_BagsTable], suite_directory: Path, data_directory: Path | None
) -> list[BagSpec]:
    """Return the bags of all `tables`, ordered by table, combination and sample."""
    bag_specs: list[BagSpec] = []
    all_combinations = [settings for table in tables for settings in table.combinations]
    for number, (sampling, combinations) in enumerate(tables, 1):
        group_name = combinations[0]["group_name"]
        with_same_name = [row for row in all_combinations if row["group_name"] == group_name]
        label_keys = find_varying_keys(with_same_name, list(BAG_SETTINGS))
        with _prefix_errors(f"[[bags]] {number}"):
            image_paths = resolve_images(sampling["pictures"], suite_directory, data_directory)
            for settings in combinations:
                group = format_label(group_name, settings, label_keys)
                max_bag_count = MAX_BAGS - len(bag_specs)
                for sample, seed in sample_bags(sampling, settings, image_paths, max_bag_count):
                    bag_specs.append(BagSpec(len(bag_specs), group, sample, seed, settings))
    return bag_specs
