"""Finding the image files in directories and ZIP files, and skipping all other files."""

import os
import re
import zipfile
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from PIL import Image

from distjig.core.errors import InputError
from distjig.core.text import get_natural_sort_key
from distjig.inputs.decoding import ImageFile, list_page_indices, open_image
from distjig.storage.manifest import MANIFEST_FILE, TRUTH_FILE, list_managed_files
from distjig.storage.paths import escape_invalid_utf8, resolve_path

MAX_FILES = 4_000_000
MAX_UNPACKED_BYTES = 32 * 2**30  # of one ZIP file
# Pillow identifies these formats, but has no decoder of its own for them.
_UNDECODABLE_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_HIDDEN_PATH = re.compile(r"(^|/)(\.(?!\.?/)|__MACOSX/|@eaDir/)")
_MIX_IMAGE_PATH = re.compile(r"tiles/.*|sheet\.(png|jpg)")
_RESULT_IMAGE_NAME = re.compile(r"puzzle-\d+\.(png|tif)|leftovers\.png")
_RESULT_MARKER_FILE = "placements.parquet"  # identifies a result copied without its manifest
_ZIP_UTF8_FLAG = 0x800


def find_images(paths: list[Path], *, mixed: bool = True) -> tuple[list[ImageFile], int]:
    """Return the images under `paths` in natural order of name, and the count of skipped files.

    Each page or animation frame is one image. Files that distjig wrote into a directory are
    ignored, except the tiles and sheets from `mix` if `mixed` is true.
    """
    images: list[ImageFile] = []
    skipped_count = 0
    for path in paths:
        prefix = "" if len(paths) == 1 else escape_invalid_utf8(f"{path}/")
        # A hidden file may be named explicitly, but a glob matches sidecar files only by accident.
        if path.name.startswith("._") or {"__MACOSX", "@eaDir"} & set(path.parts):
            skipped_count += 1
            continue
        if path.is_dir():
            files = _list_directory_files(path, prefix, mixed)
        elif path.suffix.lower() == ".zip":
            files = _list_zip_files(path, prefix)
        else:
            prefix = escape_invalid_utf8(str(path))
            files = [ImageFile.from_path(path)]
        visible_images = [
            file
            for file in files
            if not _HIDDEN_PATH.search(file.name[len(prefix) :]) and is_image(file)
        ]
        images += visible_images
        skipped_count += len(files) - len(visible_images)
        _check_file_count(len(images), path)
    images.sort(key=lambda file: get_natural_sort_key(file.name))
    return [page for file in images for page in _list_pages(file)], skipped_count


def _check_file_count(file_count: int, path: Path) -> None:
    if file_count > MAX_FILES:
        raise InputError(f"{path} holds more than {MAX_FILES:,} files. Use a Parquet bag instead.")


def _raise_directory_error(error: OSError) -> None:
    raise InputError(f"Cannot read the directory {error.filename}: {error.strerror}.")


def _list_directory_files(root: Path, prefix: str, includes_mix_images: bool) -> list[ImageFile]:
    """Return the files in and below `root`, each named `prefix` plus its relative path."""
    absolute_root = root.absolute()
    files: list[ImageFile] = []
    nested_bag_files: list[ImageFile] = []
    # For each relative path that a manifest lists: the list that receives it, or None to ignore it.
    destinations: dict[str, list[ImageFile] | None] = {}
    visited: set[str] = set()  # real paths, since symbolic links may form cycles
    for parent, subdirectories, names in os.walk(
        root, onerror=_raise_directory_error, followlinks=True
    ):
        real_path = os.path.realpath(parent)
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if ".distjig-work-" not in name)
        directory = Path(parent)
        subpath = "" if directory == root else f"{directory.relative_to(root).as_posix()}/"
        if MANIFEST_FILE in names:
            managed_names = list_managed_files(resolve_path(directory)) | {MANIFEST_FILE}
            is_bag = includes_mix_images and TRUTH_FILE in managed_names
            bag_files = nested_bag_files if subpath else files
            for name in managed_names:
                is_input = is_bag and _MIX_IMAGE_PATH.fullmatch(name)
                destinations[subpath + name] = bag_files if is_input else None
        for name in _exclude_result_images(names):
            member = subpath + name
            destination = destinations.get(member, files)
            if destination is not None:
                display_name = prefix + escape_invalid_utf8(member)
                destination.append(ImageFile(display_name, absolute_root, member))
        _check_file_count(len(files) + len(nested_bag_files), root)
    # Bags that `mix` wrote into subdirectories are input only if there is no other image.
    if nested_bag_files and not any(map(is_image, files)):
        return files + nested_bag_files
    return files


def _exclude_result_images(names: list[str]) -> list[str]:
    """Return the file `names` of one directory, without the images of a result."""
    if _RESULT_MARKER_FILE not in names:
        return names
    return [name for name in names if not _RESULT_IMAGE_NAME.fullmatch(name)]


def _list_zip_files(path: Path, prefix: str) -> list[ImageFile]:
    """Return the members of the ZIP file at `path`, without the images of any result."""
    try:
        archive = zipfile.ZipFile(path)  # closed when the last `ImageFile` releases it
    except (zipfile.BadZipFile, OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} as a ZIP file: {error}.") from None
    members = [member for member in archive.infolist() if not member.is_dir()]
    _check_file_count(len(members), path)
    unpacked_bytes = sum(member.file_size for member in members)
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to {unpacked_bytes / 2**30:,.0f} GB; the limit is "
            f"{MAX_UNPACKED_BYTES >> 30} GB. Extract it, and pass the directory."
        )
    files = [ImageFile(prefix + _decode_member_name(member), archive, member) for member in members]
    result_directories = {
        file.name.removesuffix(_RESULT_MARKER_FILE)
        for file in files
        if file.name.endswith(_RESULT_MARKER_FILE)
    }
    return [
        file for file in files if _RESULT_IMAGE_NAME.sub("", file.name) not in result_directories
    ]


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    """Return the member's path with forward slashes.

    Without the UTF-8 flag the standard prescribes code page 437, but macOS and Linux write UTF-8.
    """
    name = member.filename
    if not member.flag_bits & _ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def is_image(file: ImageFile) -> bool:
    """Return whether `file` has an image's extension or content.

    The extension alone suffices, so that a corrupt image causes an error instead of being skipped.
    """
    extension = file.name[file.name.rfind(".") :].lower()
    if extension in (".png", ".jpg") or extension in _list_image_extensions():
        return True
    if isinstance(file.container, Path) and not (file.container / file.member).is_file():
        return False  # opening a named pipe would block
    try:
        with open_image(file) as image:
            return image.format not in _UNDECODABLE_FORMATS
    except InputError:
        return False


@cache
def _list_image_extensions() -> set[str]:
    format_by_extension = Image.registered_extensions()  # also loads the plugins into `Image.OPEN`
    readable_formats = Image.OPEN.keys() - _UNDECODABLE_FORMATS
    extensions = {
        extension
        for extension, format_name in format_by_extension.items()
        if format_name in readable_formats
    }
    return extensions | {".heic", ".heif", ".jxl"}


def _list_pages(file: ImageFile) -> list[ImageFile]:
    """Return one image for each TIFF page or animation frame of `file`, or just `file`."""
    with ExitStack() as stack:
        try:
            if _is_still_image(file):
                return [file]
            image = stack.enter_context(open_image(file))
        except Exception:  # decoding reports the error later, for this file's input alone
            return [file]
        page_indices = list_page_indices(image)
    if len(page_indices) < 2:
        return [file]
    return [file._replace(name=f"{file.name}:p{index}", page=index) for index in page_indices]


def _is_still_image(file: ImageFile) -> bool:
    """Return whether `file` is a JPEG or a PNG without animation, of which there may be millions.

    This is several times faster than `open_image`. APNG requires its acTL chunk before IDAT.
    """
    with file.open_stream() as stream:
        signature = stream.read(8)
        if not signature.startswith(b"\x89PNG"):
            return signature.startswith(b"\xff\xd8")
        while (header := stream.read(8))[4:] not in (b"IDAT", b"acTL", b""):
            stream.seek(int.from_bytes(header[:4]) + 4, os.SEEK_CUR)  # the chunk's data and CRC
        return header[4:] == b"IDAT"
