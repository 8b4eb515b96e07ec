"""Bags in Arrow tables and in Parquet files from other programs."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import distjig
from distjig import InputError
from distjig.each.job_inputs import JobSource
from distjig.inputs import parquet, pixel_source, tiles
from distjig.storage.paths import resolve_path
from distjig.storage.png import encode_png


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(pixel_source, "BYTES_PER_CHUNK", 10 * 28 * 28 * 3)
    monkeypatch.setattr(tiles, "IMAGES_PER_CHUNK", 10)


@pytest.fixture
def hugging_face_table(bag):
    cells = [
        {"bytes": encode_png(piece), "path": f"{index}.png"}
        for index, piece in enumerate(bag.pixels)
    ]
    return pa.table({"image": cells, "label": [0] * len(cells)})


@pytest.mark.parametrize("row_group_size", [3, 25, 1000])
def test_hugging_face_files_load_from_directory_glob_or_uri(
    tmp_path, bag, hugging_face_table, row_group_size
):
    (tmp_path / "data").mkdir()
    Image.new("RGB", (300, 200)).save(tmp_path / "figure.png")
    pq.write_table(pa.table({"sha256": [bytes(32)]}), tmp_path / "labels.parquet")
    for index, rows in enumerate([np.s_[:100], np.s_[:0], np.s_[100:]]):
        path = tmp_path / "data" / f"train-0000{index}-of-00003.parquet"
        pq.write_table(hugging_face_table[rows], path, row_group_size=row_group_size)
    for source in (tmp_path, tmp_path / "data" / "*", tmp_path.as_uri()):
        loaded = distjig.load(source)
        assert (loaded.pixels == bag.pixels).all()
        assert loaded.names[101].as_py() == "101.png"


def test_unique_id_column_provides_piece_names(hugging_face_table):
    ids = 1000 + np.arange(len(hugging_face_table))
    assert distjig.load(hugging_face_table.append_column("id", [ids])).names[3].as_py() == "1003"
    images = hugging_face_table.flatten()["image.bytes"]
    table = pa.table({"png": images, "set_id": np.zeros_like(ids), "my_id": ids})
    assert distjig.load(table).names[3].as_py() == "1003"


@pytest.mark.parametrize(
    "make_column",
    [
        lambda pixels: pa.array(map(encode_png, pixels), pa.large_binary()),
        pa.FixedShapeTensorArray.from_numpy_ndarray,
        lambda pixels: pa.array(pixels.tolist()),
        lambda pixels: pa.array(list(pixels.reshape(len(pixels), -1))),
    ],
)
def test_binary_tensor_and_list_columns_are_read(tmp_path, bag, make_column):
    cells = make_column(bag.pixels[:24])
    table = pa.table({"image": pa.chunked_array([cells[:5], cells[5:]])})
    pq.write_table(table, tmp_path / "bag.parquet")
    for source in (table, table.to_reader(), tmp_path):
        assert (distjig.load(source, 28).pixels == bag.pixels[:24]).all()


def test_bag_split_into_files_keeps_its_order(tmp_path, bag):
    parquet.write_parquet(bag, resolve_path(tmp_path / "unsplit"))
    table = pq.read_table(tmp_path / "unsplit")
    for index in range(11):
        pq.write_table(table.slice(13 * index, 13), tmp_path / f"part-{index}.parquet")
    loaded = distjig.load(tmp_path)
    assert (loaded.pixels == bag.pixels).all()
    assert loaded.names == bag.names
    assert (distjig.load(tmp_path / "*.parquet").pixels == bag.pixels).all()


def test_invalid_tables_raise_specific_errors(bag, hugging_face_table):
    valid = encode_png(bag.pixels[0])
    oversized = encode_png(np.zeros((40, 40), np.uint8))
    for columns, message in [
        ({"url": ["a.png"]}, "needs a column of encoded images.*Its columns are url"),
        ({"left": [valid], "right": [valid]}, "several columns.*left, right"),
        ({"image": [{"bytes": None, "path": "a.png"}]}, "Row 0 .* not only a path"),
        ({"image": [valid] * 30 + [None]}, "Row 30 of the table has no pixels"),
        ({"image": [valid] * 30 + [b"junk"]}, "row 30 of the table is not an image"),
        ({"image": [valid] * 30 + [oversized]}, r"not row 30 of the table \(40 × 40\)"),
        ({"image": [[1, 2], [3]]}, "lists differ in length"),
        ({"pixels": [bytes(192)]}, r"Pass `piece_size` \(--piece-size\)"),
    ]:
        with pytest.raises(InputError, match=message):
            distjig.solve(pa.table(columns))
    with pytest.raises(InputError, match="no pieces"):
        distjig.load(hugging_face_table[:0])
    with pytest.raises(InputError, match=r"of type dict\. Pass an array"):
        distjig.load({"image": [valid]})


def test_file_modified_after_loading_is_detected(tmp_path, bag):
    path = tmp_path / "pieces.parquet"
    parquet.write_parquet(bag, resolve_path(path))
    loaded = distjig.load(tmp_path)
    pq.write_table(pq.read_table(path)[:9], path)
    with pytest.raises(InputError, match="has changed"):
        distjig.solve(loaded)


def test_fingerprint_distinguishes_files_of_equal_size_and_mtime(tmp_path, bag):
    path = tmp_path / "pieces.npy"
    file_fingerprints = set()
    job_fingerprints = set()
    for pixels in (bag.pixels, bag.pixels[::-1], bag.pixels):
        np.save(path, pixels)
        os.utime(path, (0, 0))
        file_fingerprints.add(resolve_path(path).compute_fingerprint())
        job_fingerprints.add(JobSource(str(path)).compute_fingerprint())
    assert len(file_fingerprints) == len(job_fingerprints) == 2
