import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from stream_cssl.buffer.encoding import encode
from stream_cssl.buffer.shards import ShardReader, write_shard
from stream_cssl.errors import DamagedDataError
from stream_cssl.state.layout import ChipLayout
from tests.support.feeds import flip_a_bit

LAYOUT = ChipLayout(("red", "nir"), ("reflectance", "reflectance"), 16, 10)
FILES = ["zarr.json", "pixels/zarr.json", "valid/zarr.json", "pixels/c.0.0.0.0", "valid/c.0.0.0"]


def pixels(low, high, count=5, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (count, 2, 16, 16)).astype(np.float32)


@given(st.floats(-1, 0), st.floats(0.001, 9), st.integers(0, 99))
def test_reflectance_is_exact_to_1e_4_and_stable(low, high, seed):
    values = pixels(low, high, seed=seed)
    stored, encoding = encode(values, LAYOUT.units)
    decoded = encoding.decode(stored)
    assert np.abs(decoded - values).max() < 0.52e-4
    assert stored.dtype == np.uint16 or high - low > 6.55
    again, encoding = encode(decoded[:2], LAYOUT.units)
    if stored.dtype == np.uint16:
        np.testing.assert_allclose(encoding.decode(again), decoded[:2], atol=1e-6)


def test_radar_keeps_every_bit():
    values = 10 ** pixels(-6, 5)
    stored, encoding = encode(values, ["unknown", "unknown"])
    np.testing.assert_array_equal(encoding.decode(stored), values)


@pytest.mark.parametrize("count", [1, 7, 1100])
def test_a_shard_reads_back_here_and_in_plain_zarr(tmp_path, count):
    values = pixels(-0.1, 1, count)
    valid = values[:, 0] > 0
    shard = write_shard(tmp_path, values, valid, LAYOUT)
    assert sorted(str(file.relative_to(tmp_path)) for file in tmp_path.rglob("*") if file.is_file()) == sorted(FILES)
    np.testing.assert_allclose(ShardReader(shard).pixels(), values, atol=0.52e-4)
    np.testing.assert_array_equal(ShardReader(shard).valid(), valid)

    array = zarr.open_group(tmp_path, mode="r", zarr_format=3)["pixels"]
    physical = array[:, 1] * array.attrs["scale"][1] + array.attrs["offset"][1]
    np.testing.assert_allclose(physical, values[:, 1], atol=0.52e-4)


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("damage", ["missing", "empty", "cut", 0.0, 0.5, 1.0])
def test_damage_is_reported_and_never_read_as_zeros(tmp_path, file, damage):
    values = pixels(0, 1)
    shard, path = write_shard(tmp_path, values, values[:, 0] > 0.5, LAYOUT), tmp_path / file
    if damage == "missing":
        path.unlink()
    elif damage in ("empty", "cut"):
        path.write_bytes(path.read_bytes()[: 0 if damage == "empty" else -9])
    else:
        flip_a_bit(path, damage)
    with pytest.raises(DamagedDataError):
        reader = ShardReader(shard)
        reader.pixels(), reader.valid()
