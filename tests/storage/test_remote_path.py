"""Remote paths, on an in-memory object store with the limitations of S3, GCS and Azure."""

import io
import itertools
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.fs as fs
import pytest
from helpers import OTTERS, crop_photo

import distjig
from distjig.outputs import rendering
from distjig.storage import paths, remote_path
from distjig.storage.paths import resolve_path

PERMITTED_PREFIX = "bucket/alice/"
MAX_COPY_BYTES = 5000


class FakeObjectStore(fs.FileSystemHandler):
    """Flat keys, permissions for one prefix, and a move that is size-limited or unsupported."""

    def __init__(self, type_name):
        self.type_name = type_name
        self.objects = {}  # the content and modification time of each key
        self.clock = itertools.count(1)

    def get_type_name(self):
        return self.type_name

    def check_permission(self, key):
        if not key.startswith(PERMITTED_PREFIX):
            raise PermissionError(f"ACCESS_DENIED: {key}")
        return key

    def list_keys(self, path):
        prefix = self.check_permission(f"{path}/")
        return [key for key in self.objects if key.startswith(prefix)]

    def describe_key(self, key):
        if self.check_permission(key) in self.objects:
            content, time = self.objects[key]
            return fs.FileInfo(key, fs.FileType.File, size=len(content), mtime_ns=time)
        return fs.FileInfo(
            key, fs.FileType.Directory if self.list_keys(key) else fs.FileType.NotFound
        )

    def get_file_info(self, paths):
        return [self.describe_key(path) for path in paths]

    def get_file_info_selector(self, selector):
        depth = None if selector.recursive else selector.base_dir.count("/") + 2
        keys = {"/".join(key.split("/")[:depth]) for key in self.list_keys(selector.base_dir)}
        if self.type_name == "gcs":  # lists objects only, never prefixes
            keys &= self.objects.keys()
        return self.get_file_info(keys)

    def create_dir(self, path, recursive):
        self.check_permission("bucket")

    def delete_dir(self, path):
        for key in self.list_keys(path):
            self.delete_file(key)
        if self.type_name == "gcs":
            raise FileNotFoundError(f"no directory marker: {path}")

    def delete_file(self, path):
        del self.objects[self.check_permission(path)]

    def move(self, source, target):
        if self.type_name == "abfs":
            raise pa.ArrowNotImplementedError("no hierarchical namespace")
        if len(self.objects[source][0]) > MAX_COPY_BYTES:
            raise OSError("the copy source is too large")
        self.objects[self.check_permission(target)] = self.objects.pop(source)

    def open_input_file(self, path):
        if self.check_permission(path) not in self.objects:
            raise FileNotFoundError(path)
        return pa.BufferReader(self.objects[path][0])

    def open_output_stream(self, path, metadata):
        store = self
        key = self.check_permission(path)

        class Upload(io.BytesIO):
            def close(self):
                if not self.closed:
                    store.objects[key] = self.getvalue(), next(store.clock)
                super().close()

        return pa.PythonFile(Upload(), "w")

    normalize_path = staticmethod(str)
    copy_file = open_input_stream = open_append_stream = None
    delete_dir_contents = delete_root_dir_contents = None


@pytest.fixture(params=["s3", "gcs", "abfs"])
def store(request, monkeypatch):
    store = FakeObjectStore(request.param)
    filesystem_factory = SimpleNamespace(
        from_uri=lambda uri: (fs.PyFileSystem(store), uri.split("://")[1])
    )
    monkeypatch.setattr(
        paths, "fs", SimpleNamespace(**vars(fs) | {"FileSystem": filesystem_factory})
    )
    monkeypatch.setattr(remote_path, "MAX_MOVE_BYTES", MAX_COPY_BYTES)
    return store


def test_every_command_works_within_one_prefix(store, monkeypatch):
    monkeypatch.setattr(rendering, "PIXELS_PER_BAND", 10_000)
    uri = "store://bucket/alice"
    distjig.mix(crop_photo(OTTERS, 4, 5), uri, form="tiles")
    distjig.mix(crop_photo(OTTERS, 4, 5), uri, overwrite=True)
    for _ in range(2):
        distjig.solve(uri, uri, overwrite=True)
    assert distjig.score(uri, uri).summary["perfect"] == 1
    distjig.write_report(uri, uri)
    names = {key.removeprefix(PERMITTED_PREFIX) for key in store.objects}
    assert {"report.html", "puzzle-000.png", "pieces.parquet"} < names
    assert not [name for name in names if "/" in name]


def test_access_outside_the_prefix_raises_input_error(store, solution):
    with pytest.raises(distjig.InputError, match="ACCESS_DENIED"):
        solution.save("store://bucket/bob")


@pytest.mark.parametrize("is_local", [False, True])
def test_interrupted_atomic_write_leaves_no_file(store, tmp_path, is_local):
    directory = resolve_path(tmp_path if is_local else "store://bucket/alice")
    with pytest.raises(KeyboardInterrupt), (directory / "file").open_atomic_writer() as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert directory.list_names() == []
    (directory / "file").write_atomically(b"all")
    assert (directory.list_names(), (directory / "file").read_bytes()) == (["file"], b"all")


def test_a_subdirectory_is_listed_and_removed(store):
    directory = resolve_path("store://bucket/alice/out")
    (directory / "a/b/c").write_bytes(b"content")
    (directory / "ab").write_bytes(b"content")
    assert directory.list_names() == ["a", "ab"]
    assert (directory / "a").is_directory()
    (directory / "a").remove_path()
    assert directory.list_files() == ["ab"]


def test_a_solve_interrupted_during_its_commit_resumes_from_checkpoints(store, bag, monkeypatch):
    move_to = remote_path.RemoteStoragePath.move_to

    def move_or_interrupt(source, target):
        if target.path.endswith("placements.parquet"):
            target.write_bytes(b"")  # Azure creates an empty object when an upload starts
            raise KeyboardInterrupt
        move_to(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(remote_path.RemoteStoragePath, "move_to", move_or_interrupt)
        distjig.solve(bag, "store://bucket/alice/out")
    assert "assembly" in distjig.solve(bag, "store://bucket/alice/out").run["resumed"]
    assert not [key for key in store.objects if ".distjig-work" in key]
