"""The summary at the top of a solution's page: a headline and a list of findings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distjig.core.text import format_count
from distjig.evaluation.scoring import Score, count_sources
from distjig.outputs.tables import (
    MIN_MAIN_COMPONENT_FRACTION,
    count_duplicates,
    is_doubtful,
    read_mirrored_column,
)

# The levels of a finding or verdict, which are also CSS classes.
GOOD = "good"
MIXED = "mixed"
BAD = "bad"
MIN_IMAGE_ENAS = 0.9  # a source image below this is reported as wrong
MIN_MEAN_ENAS = 0.5  # a result below this is reported as mostly wrong
DOUBTFUL_DEFINITION = (
    f"sure seams hold under {MIN_MAIN_COMPONENT_FRACTION:.0%} of its pieces together"
)

type PuzzleRow = dict[str, Any]


class Finding(NamedTuple):
    """One statement of a verdict."""

    level: str
    text: str
    puzzles: tuple[int | None, ...] = ()  # that it refers to; None stands for the unplaced pieces
    note: str = ""


class Verdict(NamedTuple):
    """The overall assessment of a result."""

    level: str
    headline: str
    findings: list[Finding]


def list_puzzle_rows(puzzles: pa.Table) -> list[PuzzleRow]:
    """Return the rows of the table "puzzles", each with `parts`: all puzzles of its source.

    In a result without the column `source`, each puzzle is its own source.
    """
    rows = [{"source": None, "fragment": False} | row for row in puzzles.to_pylist()]
    puzzles_by_source = defaultdict(list)
    for row in rows:
        puzzles_by_source[row["source"]].append(row["puzzle"])
    for row in rows:
        has_source = row["source"] is not None
        row["parts"] = puzzles_by_source[row["source"]] if has_source else [row["puzzle"]]
        row["fragment"] = bool(row["fragment"]) or len(row["parts"]) > 1
    return rows


def build_verdict(
    puzzle_rows: list[PuzzleRow],
    placements: pa.Table,
    score: Score | None,
    remarks: Sequence[str] = (),
    informational_remarks: Sequence[str] = (),
) -> Verdict:
    """Assess a result. `puzzle_rows` is from `list_puzzle_rows`, and `remarks` from `run.json`.

    Each remark is a defect unless it is also in `informational_remarks`.
    Surplus copies are unplaced by design, so they count neither as defects nor in fractions.
    """
    copy_count = count_duplicates(placements)
    distinct_count = placements.num_rows - copy_count
    unplaced_count = placements["puzzle"].null_count - copy_count
    assembled_count = _count_assembled_sources(puzzle_rows)
    source_count = max(assembled_count, count_sources(placements))

    findings = _assess_puzzles(puzzle_rows)
    if source_count > assembled_count:
        text = f"{source_count - assembled_count:,} not assembled at all"
        findings.append(Finding(BAD, text, (None,)))
    if unplaced_count:
        percentage = format_percentage(unplaced_count / distinct_count)
        text = f"{format_count(unplaced_count, 'piece')} left over ({percentage})"
        findings.append(Finding(MIXED, text, (None,)))
    findings += [
        Finding(GOOD if remark in informational_remarks else MIXED, remark) for remark in remarks
    ]
    if score:
        findings.append(_assess_score(score, source_count))
    if mirrored_count := int(read_mirrored_column(placements).sum()):
        findings.append(Finding(GOOD, f"{format_count(mirrored_count, 'piece')} mirrored"))
    if copy_count:
        text = f"{format_count(copy_count, 'copy', 'copies')} set aside"
        findings.append(Finding(GOOD, text, (None,)))
    if not unplaced_count:
        text = "Nothing else left over" if copy_count else "Nothing left over"
        findings.append(Finding(GOOD, text))

    level, outcome = _choose_outcome(is_doubtful(puzzle_rows, distinct_count), score, findings)
    pictures = format_count(source_count, "picture")
    pieces = format_count(placements.num_rows, "piece")
    return Verdict(level, f"Found {pictures} in {pieces}, {outcome}", findings)


def _choose_outcome(
    is_result_doubtful: bool, score: Score | None, findings: list[Finding]
) -> tuple[str, str]:
    """Return the verdict's level, and the last clause of its headline."""
    if is_result_doubtful:
        return BAD, "but the result is doubtful"
    if score and score.summary["enas"] < MIN_MEAN_ENAS:
        return BAD, "but it is mostly wrong"
    if any(finding.level != GOOD for finding in findings):
        return MIXED, "with some flaws"
    return GOOD, "with nothing in doubt"


def _get_first_part(row: PuzzleRow) -> int:
    return int(row["parts"][0])


def _count_assembled_sources(rows: list[PuzzleRow]) -> int:
    return len(set(map(_get_first_part, rows)))


def _assess_puzzles(rows: list[PuzzleRow]) -> list[Finding]:
    """Return the counts of complete, doubtful, fragmented and incomplete puzzles, if nonzero."""
    doubtful = tuple(row["puzzle"] for row in rows if row["doubtful"])
    fragments = sorted((row for row in rows if row["fragment"]), key=_get_first_part)
    others = [row for row in rows if not row["doubtful"] and not row["fragment"]]
    incomplete_count = sum(row["holes"] > 0 for row in others)
    findings = []
    if complete_count := len(others) - incomplete_count:
        findings.append(Finding(GOOD, f"{complete_count:,} whole and sure"))
    if doubtful:
        findings.append(Finding(BAD, f"{len(doubtful):,} doubtful", doubtful, DOUBTFUL_DEFINITION))
    if fragments:
        text = f"{_count_assembled_sources(fragments):,} in parts"
        findings.append(Finding(MIXED, text, tuple(row["puzzle"] for row in fragments)))
    if incomplete_count:
        findings.append(Finding(MIXED, f"{incomplete_count:,} with holes"))
    return findings


def _assess_score(score: Score, source_count: int) -> Finding:
    """Return the comparison with the ground truth. `source_count` is the solver's estimate."""
    rows = score.pictures.to_pylist()
    wrong_rows = [row for row in rows if row["enas"] < MIN_IMAGE_ENAS]
    perfect_count = sum(row["perfect"] for row in rows)
    text = f"By the truth, {perfect_count:,} of {format_count(len(rows), 'picture')} perfect"
    if not wrong_rows:
        note = f"{format_percentage(score.summary['neighbour'])} of the true seams are rebuilt"
        return Finding(GOOD if source_count == len(rows) else MIXED, text, (), note)
    wrong_rows.sort(key=lambda row: row["enas"])
    puzzles = tuple(dict.fromkeys(row["puzzle"] for row in wrong_rows))
    note = f"under {MIN_IMAGE_ENAS:.0%} of neighbours right"
    return Finding(BAD, f"{text} and {len(wrong_rows):,} gone wrong", puzzles, note)


def format_percentage(fraction: float) -> str:
    """Return `fraction` as an integer percentage that is never rounded to 0% or up to 100%."""
    if 0 < fraction < 0.01:
        return "under 1%"
    percentage = 100 * fraction
    if fraction > 0.99:
        percentage = np.floor(percentage + 1e-9)
    return f"{percentage:.0f}%"
