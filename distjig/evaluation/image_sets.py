"""The named image sets: the bundled demo set, and the standard sets, which are downloaded."""

import os
import tomllib
from pathlib import Path

from distjig.core.errors import DistjigError, InputError
from distjig.core.text import get_natural_sort_key

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# It is inside the package in a wheel, and next to the package in a checkout.
DATASETS_DIRECTORY = (
    _PACKAGE_DIRECTORY / "datasets"
    if (_PACKAGE_DIRECTORY / "datasets" / "demo").is_dir()
    else _PACKAGE_DIRECTORY.parent / "datasets"
)


def list_set_names() -> list[str]:
    """Return "demo", and the name of each set that has a manifest."""
    return ["demo", *sorted(path.stem for path in DATASETS_DIRECTORY.glob("*.toml"))]


def list_demo_images() -> list[Path]:
    """Return the bundled photographs, sorted by name."""
    return sorted((DATASETS_DIRECTORY / "demo").glob("*.jpg"))


def list_set_images(name: str, data_directory: Path | None) -> list[Path]:
    """Return the images of set `name`: in `data_directory`, or downloaded if that is None."""
    if name == "demo":
        return list_demo_images()
    manifest = tomllib.loads((DATASETS_DIRECTORY / f"{name}.toml").read_text(encoding="utf-8"))
    file_names = sorted(manifest["sha256"], key=get_natural_sort_key)
    if data_directory is None:
        checksums = {file_name: manifest["sha256"][file_name] for file_name in file_names}
        return download_set(name, manifest["url"], checksums)
    paths = [data_directory / name / file_name for file_name in file_names]
    for path in paths:
        if not path.is_file():
            raise InputError(
                f"There is no file {path}. "
                "`data` (--data) must be a directory with a subdirectory for each set."
            )
    return paths


def download_set(name: str, url: str, checksums: dict[str, str]) -> list[Path]:
    """Return the cached files of `checksums`, a SHA-256 by file name, after fetching missing ones.

    The environment variable DISTJIG_CACHE overrides the cache directory.
    """
    import pooch

    cache_directory = Path(os.environ.get("DISTJIG_CACHE") or pooch.os_cache("distjig")) / name
    pooch.get_logger().setLevel("WARNING")
    fetcher = pooch.create(cache_directory, url, registry=checksums)
    try:
        return [Path(fetcher.fetch(file_name)) for file_name in checksums]
    except (OSError, ValueError) as error:
        if isinstance(error, ValueError):
            cause = "a file's checksum is not the published one"
        else:
            cause = "the download failed"
        raise DistjigError(
            f"Cannot get {name} from {url}: {cause} ({type(error).__name__}). "
            "Try again, or pass a directory with copies as `data` (--data)."
        ) from None
