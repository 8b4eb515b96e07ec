"""`distjig.bench`: run every method of a suite on every bag, and save the result tables."""

import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from distjig.batch_runner import BatchKind, BatchRunner, EngineOptions, locate_output, open_batch
from distjig.config.options import check_choice, check_number, parse_piece_size
from distjig.core.errors import DistjigError
from distjig.core.progress import Progress
from distjig.core.text import format_count
from distjig.evaluation.benchmark_run import BenchmarkRun, format_image_label, run_benchmark
from distjig.evaluation.columns import (
    BAGS_FILE,
    BAGS_SCHEMA,
    BATCH_FILE,
    PICTURES_FILE,
    PICTURES_SCHEMA,
    PLOT_FILE_PATTERN,
    Record,
)
from distjig.evaluation.image_sampling import count_image_pieces
from distjig.evaluation.kept_runs import check_destination, publish_runs
from distjig.evaluation.methods import SuiteMethod
from distjig.evaluation.scoring import IMAGE_METRICS
from distjig.evaluation.suites import BagSpec, Suite, read_suite
from distjig.evaluation.summary_tables import TABLE_FILE_PATTERN, write_summary_tables
from distjig.execution.engine import Engine
from distjig.execution.startup import check_engine
from distjig.pipeline.checkpoints import compute_checkpoint_key
from distjig.storage.formats import write_metadata, write_table
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import PathLike, escape_invalid_utf8, expand_local_path

# Terms of the upper bound of a run's memory.
PROCESS_BYTES = 400 * 2**20
BYTES_PER_PIXEL = 9  # the source images and their copies
DESCRIPTOR_BYTES_PER_PIXEL = 200  # for each pixel along a piece's longer side

_BATCH_KIND = BatchKind(
    reserved_pattern=(
        rf"(bags|pictures)\.parquet|batch\.json|report\.html|{PLOT_FILE_PATTERN}|{TABLE_FILE_PATTERN}"
    ),
    marker_file=BAGS_FILE,
    stage_name="runs",
    job_noun="run",
    failure_format="Bag {bag}, {method}: {error}",
    jobs_per_core=8,
    retries_failures=False,
)

type RunKey = tuple[int, str]  # the bag's index and the method's label


@dataclass
class Batch:
    """The result of `bench`.

    `bags` has a row for each bag and method, and `pictures` for each source image and method.
    `metric` names the metric by which the suite ranks its methods.
    """

    bags: pa.Table
    pictures: pa.Table
    metric: str = "enas"


def bench(
    suite: PathLike,
    out: PathLike,
    *,
    data: PathLike | None = None,
    only: Sequence[str] | None = None,
    bag: int | None = None,
    engine: str = "auto",
    address: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool | Progress | None = None,
) -> Batch:
    """Run a suite, and save its tables in `out`. The same call resumes an interrupted batch.

    Parameters
    ----------
    suite
        A TOML file, or the name of a bundled suite.
    data
        A directory with copies of the standard image sets, which are otherwise downloaded.
    only
        Names of the suite's methods to run; all by default.
    bag
        Run only the bag with this index, and keep its pieces, truth and solutions under `out`.
    overwrite
        Replace an earlier batch in `out`. If every run fails, the earlier batch is kept, and
        DistjigError is raised.
    """
    check_engine(engine, address, workers)
    location = locate_output(out)
    data_directory = None if data is None else expand_local_path(data)
    full_suite = read_suite(os.fspath(suite), data_directory)
    selected_suite = _select_runs(full_suite, only, bag)
    kept_names = {}  # the directory of each method's kept run, by the method's label
    if bag is not None:
        for method in selected_suite.methods:
            kept_names[method.label] = f"bag-{bag}-method-{full_suite.methods.index(method)}"
            check_destination(location / kept_names[method.label], overwrite)
        engine_options = EngineOptions("local", None, workers)  # the runs write to a local path
    else:
        engine_options = EngineOptions(engine, address, workers)

    batch_key = _compute_batch_key(selected_suite, kept_names)
    with open_batch(_BATCH_KIND, location, batch_key, overwrite, progress) as runner:
        metadata = _run_pending_jobs(runner, selected_suite, kept_names, engine_options)
        metadata |= {
            "suite": escape_invalid_utf8(os.fspath(suite)),
            "data": data_directory and escape_invalid_utf8(str(data_directory)),
            "metric": selected_suite.metric,
        }
        records = _select_current_records(runner.journal.records, selected_suite)
        batch = _build_batch(records, selected_suite)
        has_success = "ok" in batch.bags["status"].to_pylist()
        if has_success or not (location / BAGS_FILE).is_file():
            publish_runs(runner, records.values(), kept_names, overwrite)
            _save_batch(batch, metadata, runner.output_directory)
            return batch
    # The journal is deleted too, or the next call would resume it and repeat no failed run.
    runner.output_directory.work_directory.remove_path()
    first_failure = _BATCH_KIND.failure_format.format_map(batch.bags.to_pylist()[0])
    raise DistjigError(
        f"Every run failed, so the earlier result in {location} was not replaced. {first_failure}"
    )


def _select_runs(suite: Suite, only: Sequence[str] | None, bag_index: int | None) -> Suite:
    """Return `suite` with the methods that `only` names and the bag `bag_index`, where given."""
    if only:
        selected_names = [only] if isinstance(only, str) else only
        valid_names = dict.fromkeys(
            name for method in suite.methods for name in (method.name, method.label)
        )
        for name in selected_names:
            check_choice("only (--only)", name, list(valid_names))
        methods = [
            method
            for method in suite.methods
            if method.name in selected_names or method.label in selected_names
        ]
        suite = suite._replace(methods=methods)
    if bag_index is not None:
        check_number("bag (--bag)", bag_index, 0, len(suite.bags) - 1, whole=True)
        suite = suite._replace(bags=[suite.bags[bag_index]])
    return suite


def _compute_batch_key(suite: Suite, kept_names: dict[str, str]) -> str:
    """Return a hash of the suite's settings and of the contents of the files that it names."""
    paths = {path for method in suite.methods for path in method.list_input_files()}
    paths |= {path for bag_spec in suite.bags for path in bag_spec.image_paths}
    file_digests = []
    for path in sorted(paths):
        with path.open("rb") as file:
            file_digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    methods = [method._replace(measure_key="") for method in suite.methods]
    return compute_checkpoint_key((suite.bags, methods, kept_names, file_digests), [])


def _select_current_records(records: list[Record], suite: Suite) -> dict[RunKey, Record]:
    """Return each run's latest record, unless its method's measure has changed since.

    `measure_key` is compared per record, so that a change invalidates no other method's runs.
    """
    measure_keys = {method.label: method.measure_key for method in suite.methods}
    latest_records = {(record["bag"], record["method"]): record for record in records}
    return {
        run_key: record
        for run_key, record in latest_records.items()
        if record["measure_key"] == measure_keys[record["method"]]
    }


def _run_pending_jobs(
    runner: BatchRunner, suite: Suite, kept_names: dict[str, str], engine_options: EngineOptions
) -> Record:
    """Execute the runs that the journal lacks, and return the engine and timing metadata."""
    finished_runs = _select_current_records(runner.journal.records, suite)
    pending_runs = [
        (bag_spec, method)
        for bag_spec, method in itertools.product(suite.bags, suite.methods)
        if (bag_spec.bag_index, method.label) not in finished_runs
    ]
    work_directory = Path(runner.output_directory.work_directory.path)
    kept_directories = {label: work_directory / name for label, name in kept_names.items()}
    bag_count_text = format_count(len(suite.bags), "bag")
    _, metadata = runner.run_jobs(
        lambda engine: _generate_records(engine, pending_runs, suite.timeout, kept_directories),
        engine_options,
        pending_count=len(pending_runs),
        finished_count=len(finished_runs),
        summary=f"{bag_count_text}, {format_count(len(suite.methods), 'method')}",
    )
    return metadata


def _generate_records(
    engine: Engine,
    pending_runs: list[tuple[BagSpec, SuiteMethod]],
    timeout: float,
    kept_directories: dict[str, Path],
) -> Iterator[Record]:
    """Yield the record of each of `pending_runs`, in the order of completion."""

    def generate_jobs() -> Iterator[tuple[int, tuple[BenchmarkRun, float]]]:
        for bag_spec, method in pending_runs:
            contents = [path.read_bytes() for path in bag_spec.image_paths]
            workers = max(1, engine.workers // len(pending_runs)) if engine.name == "local" else 1
            kept_directory = kept_directories.get(method.label)
            run = BenchmarkRun(bag_spec, contents, method, workers, kept_directory)
            yield _estimate_run_bytes(bag_spec), (run, timeout)

    for index, record in engine.map_unordered(run_benchmark, generate_jobs()):
        bag_spec, method = pending_runs[index]
        unscored_images = [{"picture": format_image_label(path)} for path in bag_spec.image_paths]
        yield {
            "by_picture": unscored_images,  # the record of a successful run replaces these
            **record,
            "bag": bag_spec.bag_index,
            "method": method.label,
            "measure_key": method.measure_key,
        }


def _estimate_run_bytes(bag_spec: BagSpec) -> int:
    width, height = parse_piece_size(bag_spec.settings["piece_size"])
    piece_count = sum(count_image_pieces(path, bag_spec.settings) for path in bag_spec.image_paths)
    piece_count += round(piece_count * float(bag_spec.settings["duplicates"]))
    pixel_bytes = BYTES_PER_PIXEL * width * height
    descriptor_bytes = DESCRIPTOR_BYTES_PER_PIXEL * max(width, height)
    return PROCESS_BYTES + piece_count * (pixel_bytes + descriptor_bytes)


def _build_batch(records: dict[RunKey, Record], suite: Suite) -> Batch:
    """Return the tables of `records`, ordered by bag and then by method."""
    bag_rows = []
    image_rows = []
    # Without these nulls, an image of a failed run would show the values of its whole bag.
    null_metrics = dict.fromkeys(["pieces", *IMAGE_METRICS])
    for bag_spec, method in itertools.product(suite.bags, suite.methods):
        bag_row = {
            **records[bag_spec.bag_index, method.label],
            **bag_spec.settings,
            **method.columns,
            "group": bag_spec.group,
            "method_name": method.name,
            "seed": bag_spec.seed,
            "pictures": len(bag_spec.image_paths),
        }
        bag_rows.append(bag_row)
        image_rows += [bag_row | null_metrics | metrics for metrics in bag_row["by_picture"]]
    return Batch(
        pa.Table.from_pylist(bag_rows, BAGS_SCHEMA),
        pa.Table.from_pylist(image_rows, PICTURES_SCHEMA),
        suite.metric,
    )


def _save_batch(batch: Batch, metadata: Record, output_directory: OutputDirectory) -> None:
    with output_directory.stage_files() as staging_directory:
        write_table(batch.bags, staging_directory / BAGS_FILE)
        write_table(batch.pictures, staging_directory / PICTURES_FILE)
        write_summary_tables(batch.bags, staging_directory)
        write_metadata(metadata, staging_directory / BATCH_FILE)
