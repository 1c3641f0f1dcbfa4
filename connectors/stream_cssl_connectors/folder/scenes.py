"""From the files that a folder announced to a scene."""

import json
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rasterio.io import DatasetReader

from stream_cssl_connectors.errors import UnreachableSceneError, UnusableSceneError, UnwantedSceneError
from stream_cssl_connectors.folder.settings import FolderSettings
from stream_cssl_connectors.loose_files import describe_files
from stream_cssl_connectors.rasters import RasterFiles
from stream_cssl_connectors.scene import WHOLE_IMAGE, Scene


def describe_arrival(payload: bytes, bands: Sequence[str], settings: FolderSettings, files: RasterFiles) -> Scene:
    announced = json.loads(payload)
    members = announced["files"]
    _check_unchanged(settings.path, members)
    files.callback(_check_unchanged, settings.path, members)  # and again once it has been read
    hrefs = {member["band"]: str(settings.path / member["path"]) for member in members}
    if len({band.lower() for band in hrefs}) < len(members):
        names = ", ".join(member["path"] for member in members)
        raise UnusableSceneError(f"two of its files are named after the same band ({names}); remove one")
    # A file such as field_b2.tif only looks like a band.
    if files.open(first := min(hrefs.values())).count > 1:
        if len(members) > 1:
            raise UnusableSceneError(
                "its files are named like the bands of one scene, but hold several bands each; "
                "set `group_bands: false` on the source"
            )
        hrefs = {WHOLE_IMAGE: first}
    arrived = min(max(0, *(member["modified"] for member in members)) / 1e9, time.time())
    scene = describe_files(announced["name"], hrefs, datetime.fromtimestamp(arrived, UTC), bands, settings, files)
    for href in {band.href for band in scene.bands} | ({scene.mask.href} if scene.mask else set()):
        _check_complete(files.open(href), Path(href))
    return scene


def _check_unchanged(root: Path, members: list[dict[str, Any]]) -> None:
    for member in members:
        try:
            now = (root / member["path"]).stat()
        except FileNotFoundError:
            if not root.is_dir() or not any(root.iterdir()):
                raise UnreachableSceneError(f"{root} is missing or empty; is it mounted?") from None
            raise UnusableSceneError(f"{member['path']} was moved or deleted before it had been read") from None
        if (now.st_size, now.st_mtime_ns) != (member["size"], member["modified"]):
            raise UnwantedSceneError(f"{member['path']} has changed, and will be read once it is at rest")


def _check_complete(file: DatasetReader, path: Path) -> None:
    """A copy may stall for longer than `settle`, and a sample of a large file need not touch its missing end."""
    if file.driver == "GTiff":
        row, column = ((side - 1) // block for side, block in zip(file.shape, file.block_shapes[0], strict=True))
        start, size = (
            file.get_tag_item(f"BLOCK_{part}_{column}_{row}", "TIFF", file.count) for part in ("OFFSET", "SIZE")
        )
        if int(start or 0) + int(size or 0) > path.stat().st_size:
            raise UnusableSceneError(f"{path.name} is cut short; it will be read once the rest has arrived")
    elif file.driver == "JP2OpenJPEG" or file.shape[0] > file.block_shapes[0][0]:
        file.read(1, window=((file.height - 1, file.height), (file.width - 1, file.width)))
