"""Runs each page's Python blocks, and the distjig commands in its `sh` blocks, in order."""

import re
import shlex
import subprocess
import sys

import pytest
from helpers import LAKE, OTTERS, ROOT, crop_photo, run_cli
from PIL import Image

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def iter_examples(page):
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.S):
        if language == "sh":
            yield from (
                (language, line) for line in block.splitlines() if line.startswith("distjig ")
            )
        elif language in ("python", "toml"):
            yield language, block


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(iter_examples(page))], ids=lambda p: p.name
)
def test_the_examples_run(tmp_path, page):
    (tmp_path / "photos").mkdir()
    for index in (LAKE, OTTERS):
        Image.fromarray(crop_photo(index)).save(tmp_path / "photos" / f"{index}.png")
    for language, text in iter_examples(page):
        if language == "toml":
            (tmp_path / "suite.toml").write_text(text)
            continue
        if language == "sh":
            run = run_cli(*shlex.split(text, comments=True)[1:], cwd=tmp_path)
        else:
            run = subprocess.run(
                [sys.executable, "-c", text], cwd=tmp_path, capture_output=True, text=True
            )
        assert run.returncode == 0, f"{text}\n{run.stderr}"


def test_relative_links_exist():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def find_options(text):
    return set(re.findall(r"--[a-z][a-z0-9-]*", text))


@pytest.mark.parametrize(
    "command", ["demo", "mix", "solve", "score", "report", "render", "bench", "train"]
)
def test_every_option_is_documented(command):
    manual = (ROOT / "docs" / "command-line.md").read_text()
    (section,) = re.findall(rf"^## {command}\b.*?(?=^## |\Z)", manual, re.S | re.M)
    options = find_options(run_cli(command, "--help").stdout)
    assert "--help" in options
    assert options - {"--help"} - find_options(section) == set()
