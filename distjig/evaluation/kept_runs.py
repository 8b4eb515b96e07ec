"""The directories in which `bench --bag` keeps each run's pieces, truth and solution.

A run writes into the batch's work directory, and its files are published when the batch ends.
An interrupted batch therefore leaves nothing that it would need `--overwrite` to replace.
"""

from collections.abc import Iterable

from distjig.batch_runner import BatchRunner
from distjig.evaluation.columns import Record
from distjig.outputs.solution import RESULT_FILE_PATTERN
from distjig.storage.manifest import TRUTH_FILE, list_managed_files
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import StoragePath
from distjig.synthetic.mixing import BAG_FILE_PATTERN

_RESERVED_PATTERN = rf"{BAG_FILE_PATTERN}|{RESULT_FILE_PATTERN}"


def check_destination(destination: StoragePath, overwrite: bool) -> None:
    """Raise InputError if `publish_runs` would refuse `destination`."""
    if destination.is_directory() or destination.is_file():
        with OutputDirectory(destination, _RESERVED_PATTERN, TRUTH_FILE, overwrite):
            pass


def publish_runs(
    runner: BatchRunner, records: Iterable[Record], kept_names: dict[str, str], overwrite: bool
) -> None:
    """Copy the kept runs to the output directory. A failed run replaces no file.

    `kept_names` maps a method's label to the name of its directory.
    """
    for record in records:
        name = kept_names.get(record["method"])
        if name is None:
            continue
        destination = runner.output_directory.path / name
        if record["status"] != "ok" and list_managed_files(destination):
            runner.progress.report_message(
                f"{destination} keeps its earlier result, since this run failed."
            )
        else:
            _copy_run_files(runner.output_directory.work_directory / name, destination, overwrite)


def _copy_run_files(source: StoragePath, destination: StoragePath, overwrite: bool) -> None:
    """Commit the files that a run wrote to `source`, if it wrote any."""
    names = list_managed_files(source)
    if not names:
        return
    with (
        OutputDirectory(destination, _RESERVED_PATTERN, TRUTH_FILE, overwrite) as output_directory,
        output_directory.stage_files() as staging_directory,
    ):
        for name in names:
            (staging_directory / name.rpartition("/")[0]).make_directory()
            with (staging_directory / name).open_writer() as file:
                (source / name).copy_into(file)
