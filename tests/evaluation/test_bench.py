"""Running and resuming a batch, validating suites, and downloading image sets."""

import hashlib
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from helpers import LAKE, MILA, OTTERS, crop_photo, run_cli
from PIL import Image

import distjig
from distjig.core.progress import Progress
from distjig.evaluation import image_sets
from distjig.evaluation.suites import read_suite
from distjig.evaluation.summary import summarize_methods
from distjig.execution import threads

SUITE = """
[[bags]]
pictures = ["pictures"]
sizes = [1, 2]
repeats = [3, 2]

[[method]]
name = "ours"

[[method]]
name = "$theirs <b>"
method = "paikin-tal"
give_count = true
"""


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "pictures").mkdir()
    for index in (LAKE, OTTERS, MILA):
        Image.fromarray(crop_photo(index, 6, 7)).save(tmp_path / "pictures" / f"{index}.png")
    (tmp_path / "suite.toml").write_text(SUITE)
    return tmp_path / "suite.toml"


class RunCounter(Progress):
    """Counts finished runs, and interrupts the batch after `interrupt_after` of them."""

    def __init__(self, interrupt_after=None):
        self.run_count = 0
        self.interrupt_after = interrupt_after

    def advance_steps(self, steps=1):
        self.run_count += steps
        if self.run_count == self.interrupt_after:
            raise KeyboardInterrupt


def test_interrupted_batch_resumes_and_all_methods_get_the_same_bags(tmp_path, suite):
    with pytest.raises(KeyboardInterrupt):
        distjig.bench(suite, tmp_path / "out", progress=RunCounter(4))
    (journal,) = tmp_path.rglob("journal.jsonl")
    first_line, second_line, *other_lines = journal.read_bytes().splitlines(True)
    zeroed_line = bytes(len(first_line)) + b"\n"
    journal.write_bytes(b"".join([zeroed_line, second_line, *other_lines, b'[1, {"truncated']))
    with pytest.raises(distjig.InputError, match="unfinished batch of other settings"):
        distjig.bench(suite, tmp_path / "out", only=["ours"])
    counter = RunCounter()
    batch = distjig.bench(suite, tmp_path / "out", progress=counter)
    assert counter.run_count == 7
    assert batch.bags["bag"].to_pylist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    assert set(batch.bags["status"].to_pylist()) == {"ok"}
    assert batch.bags["seed"][::2] == batch.bags["seed"][1::2]
    assert batch.pictures.num_rows == 14
    assert summarize_methods(batch.bags)[-2].means["enas"].value > 0.95

    distjig.write_report(tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "$theirs &lt;b&gt;" in page
    assert "&#39;--only=$theirs &lt;b&gt;&#39;" in page
    output_directories = re.findall(r"--out=(\S+)", page)
    assert len(set(output_directories)) == len(output_directories) == 10
    assert len(list((tmp_path / "out").glob("plot-*"))) == 12

    process = run_cli("bench", "--bag", 3, "--only=ours", "-o", tmp_path / "one", "--", suite)
    assert "count right" in process.stdout
    kept_directory = tmp_path / "one" / "bag-3-method-0"
    assert (
        distjig.score(kept_directory, kept_directory).summary["enas"]
        == batch.bags["enas"][6].as_py()
    )


def test_failures_are_recorded_and_count_as_zero(tmp_path, suite):
    (tmp_path / "pictures" / "9.png").write_bytes(b"corrupt")
    suite.write_text('[[bags]]\npictures = "pictures"\n')
    batch = distjig.bench(suite, tmp_path / "out")
    assert batch.bags["status"].to_pylist() == ["ok", "ok", "ok", "failed"]
    assert "9.png" in batch.bags["error"][3].as_py()
    (summary,) = summarize_methods(batch.bags)
    assert summary.means["count"].value == 0.75
    suite.write_text('timeout = 0.001\n[[bags]]\npictures = "pictures"\n')
    timed_out = distjig.bench(suite, tmp_path / "timed-out")
    assert set(timed_out.bags["status"].to_pylist()) == {"timeout"}
    assert distjig.write_report(tmp_path / "timed-out")


def test_concurrent_jobs_are_limited_by_memory(engine, monkeypatch):
    monkeypatch.setattr(threads, "get_memory_limit", lambda: 100)
    finished = []

    def generate_jobs():
        for index in range(4):
            assert len(finished) >= index - 1
            yield 60, (index,)

    finished.extend(engine.map_unordered(str, generate_jobs()))
    assert finished == [(index, str(index)) for index in range(4)]


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "message"),
    [
        ("repeats", "repeat", r"\[\[bags\]\] 1: there is no key 'repeat'. Did you mean repeats"),
        ("[1, 2]", "[1, 9]", "sizes has 9, but there are only 3 pictures"),
        ("[1, 2]", '"two"', "sizes must be a whole number"),
        ("[1, 2]", "[]", "sizes must list one or more values"),
        ('"paikin-tal"', '"tal"', r"\[\[method\]\] 2: method 'tal' is not one of"),
        ("true", '"yes"', "give_count must be true or false"),
        ('["pictures"]', '["nowhere"]', "There is no file or"),
        ("[[bags]]", "[[bags", "not TOML"),
        ("sizes =", "noise = [1, 1]\nsizes =", "noise must list one or more values, each once"),
        ("sizes =", "tile_jpeg = [90, 101]\nsizes =", "tile_jpeg must be a whole number"),
        ('name = "ours"', 'command = "no-such-solver"', "names no program"),
        ('name = "ours"', 'command = "python {bags}"', "{bags}, which is none of"),
    ],
)
def test_error_names_the_invalid_key_or_value(suite, valid_text, invalid_text, message):
    suite.write_text(SUITE.replace(valid_text, invalid_text))
    with pytest.raises(distjig.InputError, match=message):
        read_suite(str(suite), None)


def test_bundled_suites_are_valid(monkeypatch, tmp_path):
    monkeypatch.setattr(
        image_sets, "download_set", lambda name, url, files: [tmp_path / name / f for f in files]
    )
    bag_counts = {
        name: len(read_suite(name, None).bags)
        for name in ("demo", "paper", "single", "damage", "worn", "scale")
    }
    assert bag_counts == {
        "demo": 12,
        "paper": 93,
        "single": 132,
        "damage": 165,
        "worn": 300,
        "scale": 7,
    }


def test_downloads_are_verified_and_cached(tmp_path, monkeypatch):
    (tmp_path / "1.jpg").write_bytes(b"picture")
    checksums = {"1.jpg": hashlib.sha256(b"picture").hexdigest()}
    monkeypatch.setenv("DISTJIG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        with pytest.raises(distjig.DistjigError, match="not the published one"):
            image_sets.download_set("set", url, {"1.jpg": "0" * 64})
        with pytest.raises(distjig.DistjigError, match=r"download failed.*--data"):
            image_sets.download_set("set", url, {"2.jpg": "0" * 64})
        paths = image_sets.download_set("set", url, checksums)
        server.shutdown()
    assert image_sets.download_set("set", url, checksums) == paths
    assert paths[0].read_bytes() == b"picture"
