"""The manual's train/test split keeps each source image, with its duplicates, on one side."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
from helpers import CITY, LAKE, OTTERS, ROOT, crop_photo

import distjig


def run_split_example(directory, monkeypatch):
    """Execute the page's last Python block in `directory`. Return the train and test names."""
    page = (ROOT / "docs" / "patch-data-sets.md").read_text(encoding="utf-8")
    *_, block = re.findall(r"```python\n(.*?)```", page, re.S)
    monkeypatch.chdir(directory)
    namespace = {}
    exec(block, namespace)
    return namespace["train_names"], namespace["test_names"]


def test_no_source_image_is_in_both_sets(tmp_path, monkeypatch):
    images = [crop_photo(index) for index in (LAKE, OTTERS, CITY)]
    distjig.mix(images, tmp_path / "patches", form="tiles", overlap=8, duplicates=0.2)
    placements = distjig.solve(tmp_path / "patches" / "tiles", tmp_path / "out").placements
    true_sources = pq.read_table(tmp_path / "patches" / "truth.parquet")["puzzle"].to_pylist()
    source_by_name = dict(zip(placements["name"].to_pylist(), true_sources, strict=True))

    train_names, test_names = run_split_example(tmp_path, monkeypatch)

    assert placements["duplicate_of"].null_count < placements.num_rows
    assert sorted(train_names + test_names) == sorted(source_by_name)
    train_sources = {source_by_name[name] for name in train_names}
    test_sources = {source_by_name[name] for name in test_names}
    assert (len(train_sources), len(test_sources)) == (2, 1)
    assert train_sources.isdisjoint(test_sources)


def test_pieces_of_unknown_source_are_in_neither_set(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    placements = pa.table({"name": list("abcde"), "source": [0, None, 1, 0, None]})
    pq.write_table(placements, tmp_path / "out" / "placements.parquet")

    assert sorted(run_split_example(tmp_path, monkeypatch)) == [["a", "d"], ["c"]]
