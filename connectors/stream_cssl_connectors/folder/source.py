"""Watching a folder, and announcing a scene once all its files have come to rest."""

import json
import os
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from stream_cssl_connectors.errors import FeedError, printable
from stream_cssl_connectors.folder.grouping import group_files
from stream_cssl_connectors.folder.settings import FolderSettings
from stream_cssl_connectors.folder.writers import files_being_written
from stream_cssl_connectors.scene import RASTER_SUFFIXES
from stream_cssl_connectors.source import Announcement, Source
from stream_cssl_connectors.stac.listing import digest

_MAX_DEPTH = 64
_UNFINISHED_SUFFIXES = (".part", ".partial", ".filepart", ".tmp", ".crdownload", ".download", ".aria2")
_NOT_IMAGERY = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "buffer.zarr")
_SIDECAR_SUFFIX = ".aux.xml"
# `ingest` waits for a copy that is under way, but not for one that has been silent this long.
_STALLED_AFTER_SECONDS = 60


class FolderSource(Source):
    def __init__(self, settings: FolderSettings) -> None:
        self._settings = settings
        self._announced: set[tuple[str, float]] = set()
        self._first_seen: dict[tuple[str, float], float] = {}

    def poll(self) -> Iterator[Announcement]:
        root, problems = self._settings.path, list[OSError]()
        if not root.is_dir():
            raise FeedError(f"there is no folder at {root}; create it, or check the source's `path`")
        found = dict(_walk(root, "", set(), problems))
        unfinished = {path.rpartition(".")[0]: path for path in found if path.lower().endswith(_UNFINISHED_SUFFIXES)}
        rasters = {path for path in (*found, *unfinished) if path.lower().endswith(RASTER_SUFFIXES)}
        now, being_written = time.time(), None
        announced, first_seen = set(), {}
        self.drained, self.lag = True, 0
        for name, members in group_files(rasters, self._settings.group_bands).items():
            paths = _with_sidecars([unfinished.get(path, path) for _, path in members], found)
            key = _key_of(paths, found)
            # Copying can keep a file's modification time, but not its change time.
            changed = max(found[path].st_ctime for path in paths)
            state = key, changed
            if state in self._announced:
                announced.add(state)
                continue
            first_seen[state] = self._first_seen.get(state, now)
            quiet_for = now - min(changed, first_seen[state])  # a file server's clock may be ahead
            is_ready = quiet_for >= self._settings.settle.total_seconds()
            if is_ready:
                being_written = files_being_written() if being_written is None else being_written
                is_open = being_written and any(os.path.realpath(root / path) in being_written for path in paths)
                is_ready = not (is_open or any(path in unfinished for _, path in members))
            if is_ready:
                announced.add(state)
                yield _announce(key, name, changed, [(band, path, found[path]) for band, path in members])
            else:
                self.lag += 1
                self.drained &= quiet_for > self._settings.settle.total_seconds() + _STALLED_AFTER_SECONDS
        self._announced, self._first_seen = announced, first_seen
        if problems:
            raise FeedError(f"{problems[0].filename} cannot be listed: {problems[0].strerror}")


def announce_at_once(root: Path, entries: Iterable[str], group_bands: bool) -> Iterator[Announcement]:
    """The scenes in these files and folders below `root`, without waiting for them to settle. Raises OSError."""
    found, problems = dict[str, os.stat_result](), list[OSError]()
    for entry in entries:
        if (root / entry).is_dir():
            found |= _walk(root / entry, f"{entry}/", set(), problems)
        else:
            found |= {path: (root / path).stat() for path in (entry, entry + _SIDECAR_SUFFIX) if (root / path).exists()}
    if problems:
        raise problems[0]
    rasters = (path for path in found if path.lower().endswith(RASTER_SUFFIXES))
    for name, members in sorted(group_files(rasters, group_bands).items()):
        key = _key_of(_with_sidecars([path for _, path in members], found), found)
        yield _announce(key, name, 0, [(band, path, found[path]) for band, path in members])


def _with_sidecars(paths: list[str], found: dict[str, os.stat_result]) -> list[str]:
    return paths + [path + _SIDECAR_SUFFIX for path in paths if path + _SIDECAR_SUFFIX in found]


def _key_of(paths: list[str], found: dict[str, os.stat_result]) -> str:
    return digest(["file", [(path, found[path].st_size, found[path].st_mtime_ns) for path in paths]])


def _announce(key: str, name: str, changed: float, members: list[tuple[str, str, os.stat_result]]) -> Announcement:
    files = [{"band": band, "path": path, "size": at.st_size, "modified": at.st_mtime_ns} for band, path, at in members]
    modified = min(max(at.st_mtime for *_, at in members), time.time())
    payload = json.dumps({"name": name, "changed": changed, "files": files}).encode()
    return Announcement(key, printable(name), datetime.fromtimestamp(max(modified, 0), UTC), payload, supersedes=True)


def _walk(
    folder: Path, prefix: str, visited: set[tuple[int, int]], problems: list[OSError]
) -> Iterator[tuple[str, os.stat_result]]:
    """Follows links, once. Hidden names are what rsync, macOS and editors leave behind."""
    try:
        identity = folder.stat()
        if (identity.st_dev, identity.st_ino) in visited:
            return
        if prefix.count("/") > _MAX_DEPTH:
            raise OSError(0, f"it lies more than {_MAX_DEPTH} folders deep", str(folder))
        visited.add((identity.st_dev, identity.st_ino))
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except FileNotFoundError:
        return
    except OSError as error:
        problems.append(error)
        return
    for entry in entries:
        if entry.name.startswith((".", "~")) or entry.name in _NOT_IMAGERY:
            continue
        try:
            if entry.is_dir():
                yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", visited, problems)
            elif (
                entry.name.lower().endswith((*RASTER_SUFFIXES, *_UNFINISHED_SUFFIXES, _SIDECAR_SUFFIX))
                and entry.is_file()
            ):
                yield prefix + entry.name, entry.stat()
        except FileNotFoundError:
            continue
        except OSError as error:
            problems.append(error)
