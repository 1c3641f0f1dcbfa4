"""A shard: a write-once Zarr v3 group with the arrays `pixels` and `valid`, each in one file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import zarr
from numcodecs import Blosc
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import LocalStore, MemoryStore, StorePath

from stream_cssl.buffer.encoding import Encoding, encode
from stream_cssl.errors import DamagedDataError
from stream_cssl.state.durable import checksum, write_files
from stream_cssl.state.layout import ChipLayout

_SHARD_VALUES = 2**23  # 32 MiB as float32, which bounds what a reader holds
_CHUNK_VALUES = 2**18  # what reading a single chip has to decode
_BLOSC = Blosc("lz4", 5, Blosc.BITSHUFFLE)
_METADATA = ("zarr.json", "pixels/zarr.json", "valid/zarr.json")
_DATA_FILES = {"pixels": "pixels/c.0.0.0.0", "valid": "valid/c.0.0.0"}


@dataclass(frozen=True)
class Shard:
    folder: Path
    chips: int
    bytes: int
    checksum: str


def chips_per_shard(bands: int, size: int) -> int:
    return max(_SHARD_VALUES // (bands * size**2), 1)


def write_shard(folder: Path, pixels: NDArray[np.float32], valid: NDArray[np.bool_], layout: ChipLayout) -> Shard:
    stored, encoding = encode(pixels, layout.units)
    # Zarr's own LocalStore never syncs, so the group is built in memory and written by us.
    contents: dict[str, Any] = {}
    group = zarr.create_group(MemoryStore(contents), attributes={"bands": layout.bands, "units": layout.units})
    files = {
        _DATA_FILES["pixels"]: _add_array(group, "pixels", stored, ["chip", "band", "y", "x"], vars(encoding)),
        _DATA_FILES["valid"]: _add_array(group, "valid", valid, ["chip", "y", "x"], {}),
    }
    files |= {name: content.to_bytes() for name, content in contents.items()}
    write_files(folder, files)
    return Shard(folder, len(pixels), sum(map(len, files.values())), checksum(b"".join(files[n] for n in _METADATA)))


def _add_array(
    group: zarr.Group, name: str, values: NDArray[Any], dimensions: list[str], attributes: dict[str, Any]
) -> bytes:
    """Returns its data file. Encoding that through Zarr takes four times as long as the compression."""
    chunks = -(-len(values) // max(_CHUNK_VALUES // values[0].size, 1))
    per_chunk = -(-len(values) // chunks)
    group.create_array(
        name,
        shape=values.shape,
        dtype=values.dtype,
        chunks=(per_chunk, *values.shape[1:]),
        shards=(chunks * per_chunk, *values.shape[1:]),
        compressors=[BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle"), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=dimensions,
        attributes=attributes,
    )
    encoded = []
    for start in range(0, len(values), per_chunk):
        chunk = values[start : start + per_chunk]
        if short := per_chunk - len(chunk):
            chunk = np.concatenate([chunk, np.zeros((short, *chunk.shape[1:]), chunk.dtype)])
        encoded.append(_with_crc(_BLOSC.encode(np.ascontiguousarray(chunk))))
    sizes = np.array(list(map(len, encoded)), "<u8")
    return b"".join([*encoded, _with_crc(np.column_stack([sizes.cumsum() - sizes, sizes]).tobytes())])


def _with_crc(content: bytes) -> bytes:
    return content + int(google_crc32c.value(content)).to_bytes(4, "little")


class ShardReader:
    """Raises DamagedDataError where plain Zarr would return zeros."""

    def __init__(self, shard: Shard) -> None:
        self._folder = shard.folder
        with self._reporting_damage():
            metadata = {name: (shard.folder / name).read_bytes() for name in _METADATA}
            if checksum(b"".join(metadata.values())) != shard.checksum:
                raise ValueError("its metadata does not match its checksum")
            store = LocalStore(shard.folder, read_only=True)
            self._arrays: dict[str, zarr.Array[Any]] = {
                name: zarr.Array.from_dict(StorePath(store, name), json.loads(metadata[f"{name}/zarr.json"]))
                for name in _DATA_FILES
            }
        self._encoding = Encoding(**json.loads(metadata["pixels/zarr.json"])["attributes"])

    def pixels(self, chips: slice = slice(None)) -> NDArray[np.float32]:
        return self._encoding.decode(self._read("pixels", chips))

    def valid(self, chips: slice = slice(None)) -> NDArray[np.bool_]:
        return self._read("valid", chips)

    def _read(self, name: str, chips: slice) -> NDArray[Any]:
        with self._reporting_damage():
            values = np.asarray(self._arrays[name][chips])
            # Asked afterwards: a write-once file that is still there was there throughout the read.
            if not (self._folder / _DATA_FILES[name]).stat().st_size:
                raise ValueError("its data file is empty")
        return values

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise DamagedDataError(
                f"the shard {self._folder} is gone; if a running daemon evicted it, open the buffer again"
            ) from None
        except (ValueError, RuntimeError) as error:
            raise DamagedDataError(f"the shard {self._folder} is damaged: {error}") from None
