"""Formatting of counts, and natural sorting of names."""

import re

_DIGITS = re.compile(r"[0-9]+")


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return text such as "1 piece" or "1,200 pieces". `plural` defaults to `noun` + "s"."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def get_natural_sort_key(name: str) -> str:
    """Return a case-insensitive key under which numbers sort by value, before other characters.

    `name` itself is appended, to break ties such as "01" and "1".
    """
    return f"{_DIGITS.sub(_encode_number, name.casefold())}\0{name}"


def _encode_number(match: re.Match[str]) -> str:
    """Prefix a run of digits with its length, so that string order equals numeric order."""
    digits = match[0].lstrip("0")
    return f"\1{chr(len(digits))}{digits}"


class InformationalRemark(str):
    """A remark that describes the input or how it was solved, and reports no defect."""

    __slots__ = ()
