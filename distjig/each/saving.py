"""Writing the tables and images of `--each`, without losing an earlier result to a failure."""

import re
from collections import defaultdict
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from distjig.core.errors import DistjigError
from distjig.core.progress import Progress
from distjig.core.text import format_count
from distjig.each.job_inputs import InputFingerprint
from distjig.each.jobs import TABLE_NAMES, decode_table
from distjig.outputs.solution import INPUTS_FILE, PLACEMENTS_FILE, RUN_FILE
from distjig.schemas import INPUTS_COLUMN_TYPES
from distjig.storage.formats import read_table, write_metadata, write_table
from distjig.storage.journal import Record
from distjig.storage.manifest import list_managed_files
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import StoragePath, resolve_path, translate_write_errors

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}
_INPUTS_SCHEMA = pa.schema(
    [(name, _ARROW_TYPES[column_type]) for name, column_type in INPUTS_COLUMN_TYPES.items()]
)
_IMAGE_NAME_PATTERN = re.compile(r"(?s)(?P<input>.+?)(\.puzzle-\d+)?\.png")


class _KeptResults(NamedTuple):
    """The part of the output directory's earlier content that stays."""

    rows: dict[str, Record]  # of `inputs.parquet`, by input name
    image_names: list[str]
    tables: dict[str, pa.Table]


def _format_image_name(input_name: str, puzzle_id: int) -> str:
    return f"{input_name}.puzzle-{puzzle_id:03d}.png" if puzzle_id else f"{input_name}.png"


def list_image_names(record: Record) -> list[str]:
    """Return the file name of each puzzle's image for one input's `record`."""
    puzzle_count = record.get("puzzles", 0)
    return [_format_image_name(record["input"], puzzle_id) for puzzle_id in range(puzzle_count)]


def save_results(
    records: list[Record],
    metadata: Record,
    image_directory: StoragePath,
    output_directory: OutputDirectory,
    progress: Progress,
) -> dict[str, pa.Table]:
    """Write the result, and return each table's rows for the inputs of `records`.

    The images are moved from `image_directory`, and `metadata` becomes `run.json`.
    If any input failed, every earlier result that this run does not replace stays. Matching by
    name would miss some: an unreadable ZIP file is one input, and a readable one may be many.
    """
    location = output_directory.path
    solved = [record for record in records if record["status"] == "ok"]
    kept = _KeptResults({}, [], {})
    backup = output_directory.work_directory / "earlier"
    managed_files = list_managed_files(location)
    if len(solved) < len(records) and INPUTS_FILE in managed_files:
        _create_backup(location, backup)
        kept = _read_kept_results(backup, {record["input"] for record in solved})
    has_single_bag_result = PLACEMENTS_FILE in managed_files and INPUTS_FILE not in managed_files
    if not solved and has_single_bag_result:
        raise DistjigError(
            f"Every input failed, so the earlier result in {location} was not replaced. "
            f"{records[0]['input']}: {records[0]['error']}"
        )
    tables = {"inputs": _build_inputs_table(records, kept.rows)}
    for name in TABLE_NAMES:
        tables[name] = _concatenate_tables(solved, name, kept.tables.get(name))
    with output_directory.stage_files() as staging_directory:
        for name, table in tables.items():
            write_table(table, staging_directory / f"{name}.parquet")
        write_metadata(metadata, staging_directory / RUN_FILE)
        for name in kept.image_names:
            _copy_file(backup / name, staging_directory / name)
        for record in solved:
            for name in list_image_names(record):
                (image_directory / name).move_to(staging_directory / name)
    if kept.rows:
        progress.report_message(
            f"Kept {format_count(len(kept.rows), 'earlier result')}, since an input failed."
        )
    input_names = [record["input"] for record in records]
    return {name: _select_inputs(table, input_names) for name, table in tables.items()}


def _create_backup(location: StoragePath, backup: StoragePath) -> None:
    """Copy the earlier result, since an interrupted commit may have removed any of its files."""
    # A commit removes PLACEMENTS_FILE first and writes it last.
    if backup.is_directory() and not (location / PLACEMENTS_FILE).is_file():
        return
    with translate_write_errors(location):
        partial_backup = resolve_path(f"{backup.path}-partial")
        partial_backup.remove_path()
        partial_backup.make_directory()
        for name in list_managed_files(location) & set(location.list_names()):
            _copy_file(location / name, partial_backup / name)
        backup.remove_path()
        partial_backup.move_to(backup)


def _copy_file(source: StoragePath, target: StoragePath) -> None:
    with target.open_writer() as file:
        source.copy_into(file)


def _read_kept_results(location: StoragePath, solved_names: set[str]) -> _KeptResults:
    """Return the results in `location` whose inputs are not in `solved_names`.

    An image is kept even if the user has removed the tables that describe it.
    """
    file_names = set(location.list_names())
    tables = {
        name: read_table(location / f"{name}.parquet").replace_schema_metadata()
        for name in ("inputs", *TABLE_NAMES)
        if f"{name}.parquet" in file_names
    }
    earlier_rows = tables.pop("inputs").to_pylist() if "inputs" in tables else []
    rows = {row["input"]: row for row in earlier_rows if row["puzzles"] is not None}
    image_names = defaultdict(list)
    for name in sorted(file_names):
        if match := _IMAGE_NAME_PATTERN.fullmatch(name):
            image_names[match["input"]].append(name)
            rows.setdefault(match["input"], {"input": match["input"]})
    replaced_names = {name.casefold() for name in solved_names}  # as some file systems compare
    rows = {
        name: row | {"status": "kept", "error": None, "from_earlier_run": True}
        for name, row in rows.items()
        if name.casefold() not in replaced_names
    }
    return _KeptResults(
        rows,
        [image_name for name in rows for image_name in image_names[name]],
        {name: _select_inputs(table, list(rows)) for name, table in tables.items()},
    )


def _build_inputs_table(records: list[Record], kept_rows: dict[str, Record]) -> pa.Table:
    """Return a row for each of `records`, followed by the `kept_rows` of other inputs."""
    remaining_rows = dict(kept_rows)
    rows = [_create_row(record, remaining_rows.pop(record["input"], None)) for record in records]
    return pa.Table.from_pylist([*rows, *remaining_rows.values()], _INPUTS_SCHEMA)


def _create_row(record: Record, kept_row: Record | None) -> Record:
    row = record | {"path": InputFingerprint(*record["stamp"]).path}
    if kept_row is None:
        return row | {"from_earlier_run": False}
    return kept_row | row | {"error": f"{record['error'].rstrip('.')}. Its earlier result is kept."}


def _select_inputs(table: pa.Table, input_names: list[str]) -> pa.Table:
    return table.filter(pc.is_in(table["input"], pa.array(input_names, pa.string())))


def _concatenate_tables(records: list[Record], name: str, kept_table: pa.Table | None) -> pa.Table:
    """Return the table `name` of all `records`, with an `input` column, and then `kept_table`."""
    parts = []
    for record in records:
        table = decode_table(record, name)
        parts.append(table.add_column(0, "input", pa.repeat(record["input"], table.num_rows)))
    if kept_table is not None:
        parts.append(kept_table)
    if not parts:
        return pa.table({"input": pa.array([], pa.string())})
    return pa.concat_tables(parts, promote_options="permissive").combine_chunks()
