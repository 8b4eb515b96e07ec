"""The headline and findings at the top of a solution's page."""

import numpy as np
import pyarrow as pa

from distjig.report.verdict import build_verdict, list_puzzle_rows

PIECE_COUNTS = [12, 3, 12]


def summarize_verdict(sources, doubtful, unplaced_sources=(), remark_lists=(), **extra_columns):
    """Return the level, the headline's start and the findings for puzzles of `PIECE_COUNTS`."""
    puzzles = {
        "puzzle": [0, 1, 2],
        "source": sources,
        "doubtful": doubtful,
        "holes": [0] * 3,
        "pieces": PIECE_COUNTS,
    }
    nulls = [None] * len(unplaced_sources)
    placements = {
        "puzzle": np.repeat([0, 1, 2], PIECE_COUNTS).tolist() + nulls,
        "source": np.repeat(sources, PIECE_COUNTS).tolist() + list(unplaced_sources),
        "confidence": [1.0] * 27 + nulls,
        **extra_columns,
    }
    verdict = build_verdict(
        list_puzzle_rows(pa.table(puzzles)), pa.table(placements), None, *remark_lists
    )
    findings = {finding.text: finding.puzzles for finding in verdict.findings}
    return verdict.level, verdict.headline[:16], findings


def test_complete_puzzles_are_good():
    assert summarize_verdict([0, 1, 2], [False] * 3) == (
        "good",
        "Found 3 pictures",
        {"3 whole and sure": (), "Nothing left over": ()},
    )


def test_findings_refer_to_their_puzzles():
    assert summarize_verdict([0, 1, 0], [False, True, False], [0, 0, 0]) == (
        "mixed",
        "Found 2 pictures",
        {"1 doubtful": (1,), "1 in parts": (0, 2), "3 pieces left over (10%)": (None,)},
    )


def test_copies_and_mirrored_pieces_are_not_defects():
    columns = {"duplicate_of": [None] * 27 + [0] * 27, "mirrored": [True] * 2 + [False] * 52}
    assert summarize_verdict([0, 1, 2], [False] * 3, [0] * 27, **columns) == (
        "good",
        "Found 3 pictures",
        {
            "3 whole and sure": (),
            "2 pieces mirrored": (),
            "27 copies set aside": (None,),
            "Nothing else left over": (),
        },
    )


def test_unplaced_fraction_excludes_copies():
    duplicate_of = [None] * 30 + [0] * 20
    _, _, findings = summarize_verdict([0, 1, 2], [False] * 3, [0] * 23, duplicate_of=duplicate_of)
    assert "3 pieces left over (10%)" in findings


def test_remark_is_a_defect_unless_it_is_informational():
    for remarks, expected_level in [(["overlap"], "good"), (["overlap", "wrong grid"], "mixed")]:
        level, _, findings = summarize_verdict(
            [0, 1, 2], [False] * 3, remark_lists=(remarks, ["overlap"])
        )
        assert level == expected_level
        assert set(remarks) <= set(findings)
