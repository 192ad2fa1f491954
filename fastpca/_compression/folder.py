"""All the file operations of a folder archive, which grows by commits that never change.

A commit is a small file that names some parts. Creating it is the one step that adds their rows,
and it fails if another writer took its number, so nothing is ever locked or overwritten.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from fastpca._system.scratch import scratch_folder

# Other tools pass over names that start with _ or a dot.
CODEC = "_codec.npz"
_COMMIT = "_commit-{:06}.json"


def is_folder_name(path: str | os.PathLike[str]) -> bool:
    """A `Path` drops its last slash, so a folder that exists counts without one."""
    return os.fspath(path).endswith(("/", os.sep)) or Path(path).expanduser().is_dir()


def is_started(folder: Path) -> bool:
    return (folder / _COMMIT.format(0)).is_file()


def check_new(folder: Path) -> None:
    if is_started(folder):
        raise FileExistsError(
            f"{folder} is already an archive. Add rows to it with --append (Archive.append), "
            "or remove it first."
        )
    if not folder.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {folder}: {folder.parent} does not exist.")
    if folder.exists() and not (folder.is_dir() and all(map(_is_hidden, folder.iterdir()))):
        raise FileExistsError(f"Cannot write {folder}: it exists and is not an empty folder.")


def listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the parts in order, and then any Parquet files that no commit names."""
    entries = sorted(entry.name for entry in folder.iterdir())
    commits, names = [name for name in entries if name.startswith("_commit-")], []
    if not commits:
        raise ValueError(f"{folder} is not a fastpca archive: it is a folder with no commit.")
    # A listing may miss a commit that is made meanwhile, so they are read by number.
    for path in (folder / _COMMIT.format(number) for number in range(len(commits))):
        try:
            names += [Path(name).name for name in json.loads(path.read_bytes())["parts"]]
        except (FileNotFoundError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is missing or damaged. Restore it from a copy.") from error
    others = {name for name in entries if name.endswith(".parquet") and name[0] not in "._"}
    return [folder / name for name in names], [folder / n for n in sorted(others - set(names))]


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield a hidden place for new parts. A folder made for it does not outlast a failure."""
    is_new = not folder.exists()
    folder.mkdir(exist_ok=True)
    try:
        with scratch_folder(folder) as scratch:
            yield scratch
    finally:
        with suppress(OSError):
            if is_new:
                folder.rmdir()


def new_part(scratch: Path) -> Path:
    """A task that is run twice must not write one file twice."""
    return scratch / f"{os.urandom(6).hex()}.parquet"


def commit(folder: Path, scratch: Path, parts: Sequence[Path], codec: bytes | None) -> None:
    """Add staged parts, all or none. With a codec's file, they start the archive."""
    first, placed = 0 if codec else sum(1 for _ in folder.glob("_commit-*")), []
    names = [f"part-{first:06}-{index:05}-{part.name}" for index, part in enumerate(parts)]
    record = _written(scratch / "commit", json.dumps({"parts": names}).encode())
    try:
        if codec:
            os.link(_written(scratch / CODEC, codec), folder / CODEC)
            placed.append(folder / CODEC)
        for part, name in zip(parts, names, strict=True):
            placed.append(part.rename(folder / name))
        for number in count(first):
            with suppress(FileExistsError):
                return os.link(record, folder / _COMMIT.format(number))
    except BaseException:
        if record.stat().st_nlink == 1:  # Or else the commit was made, and must stand.
            for path in placed:
                path.unlink()
        raise


def _written(path: Path, data: bytes) -> Path:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    return path


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".")
