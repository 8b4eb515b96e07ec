"""`distjig.write_report`, which renders the page of a solution or a batch."""

from pathlib import Path

import jinja2

from distjig.core.errors import InputError
from distjig.core.text import format_count
from distjig.evaluation.columns import BAGS_FILE, PLOT_FILE_PATTERN
from distjig.inputs.bag import Bag
from distjig.outputs.solution import INPUTS_FILE, PLACEMENTS_FILE
from distjig.report.data_uri import encode_data_uri
from distjig.report.solution_page import build_solution_context
from distjig.report.verdict import format_percentage
from distjig.schemas import FORMAT_VERSION
from distjig.storage.manifest import list_managed_files
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import PathLike, resolve_path

REPORT_FILE = "report.html"


def write_report(out: PathLike, truth: Bag | PathLike | None = None) -> str:
    """Write `report.html` into `out`, the output directory of `solve` or `bench`; return its path.

    With `truth`, a bag from `mix` or its directory, a solution's page also shows the accuracy.
    """
    directory = resolve_path(out)
    is_batch = (directory / BAGS_FILE).is_file()
    if not is_batch and not (directory / PLACEMENTS_FILE).is_file():
        raise InputError(
            f"{directory} holds no result: it has neither {PLACEMENTS_FILE} nor {BAGS_FILE}. "
            "Name the output directory of solve or bench."
        )
    if INPUTS_FILE in list_managed_files(directory):
        raise InputError(
            f"{directory} is from solve --each. For a report, solve one input by itself."
        )
    if is_batch and truth is not None:
        raise InputError(
            f"{directory} holds a batch, which is already scored. Omit `truth` (--truth)."
        )
    file_pattern = rf"report\.html|{PLOT_FILE_PATTERN}"
    with OutputDirectory(directory, file_pattern, REPORT_FILE, True) as output_directory:
        if is_batch:
            # Imported here, because Matplotlib is slow to import.
            from distjig.report.batch_page import build_batch_context

            context, files = build_batch_context(directory)
        else:
            context = build_solution_context(directory, truth)
            files = {}
        template = _create_environment().get_template("batch.html" if is_batch else "solution.html")
        page = template.render(context, format_version=FORMAT_VERSION)
        files[REPORT_FILE] = page.encode(errors="replace")  # a path may have lone surrogates
        with output_directory.stage_files() as staging_directory:
            for name, content in files.items():
                (staging_directory / name).write_bytes(content)
    return str(directory / REPORT_FILE)


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "encode_data_uri": encode_data_uri,
        "format_count": format_count,
        "format_percentage": format_percentage,
        "format_integer": "{:,}".format,
    }
    return environment
