import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stream_cssl import UserError
from stream_cssl.replay import cache
from stream_cssl.replay.images import ImageFormat, decode, survey
from stream_cssl.replay.scenes.datasets import KNOWN_SETS, ClassFolders, find_class_folders
from stream_cssl.replay.scenes.settings import DataSettings
from stream_cssl.replay.scenes.splits import split_images
from tests.support.class_folders import write_classes
from tests.support.feeds import flip_a_bit

RGB = ImageFormat(("red", "green", "blue"), True, 8, 0)


def listed(sizes, known=None):
    files = {name: [Path(name, f"{name}_{number}.jpg") for number in range(size)] for name, size in sizes.items()}
    return ClassFolders(Path(), files, known)


def names(split, part):
    return {split.files[row] for row in split.rows[part]}


def write_tiff(path, pixels, **options):
    with rasterio.open(path, "w", "GTiff", *pixels.shape[:0:-1], len(pixels), dtype=pixels.dtype, **options) as file:
        file.write(pixels)
    return path


def test_resisc45_splits_as_in_the_paper():
    folders = listed(KNOWN_SETS["resisc45"].images, KNOWN_SETS["resisc45"])
    split = split_images(folders, DataSettings())
    assert folders.shortfall is None
    assert [split.labels[rows].bincount().tolist() for rows in split.rows.values()] == [[n] * 45 for n in (560, 70, 70)]
    assert [(len(rows), len(split.labels[rows].unique())) for rows in split.task_rows(0)] == [(5040, 9)] * 5


@given(st.integers(2, 25), st.integers(0, 9))
def test_tasks_take_every_training_image_once_even_when_they_outnumber_the_classes(tasks, seed):
    split = split_images(listed(dict.fromkeys("abcdefg", 20)), DataSettings(tasks=tasks))
    rows = split.task_rows(seed)
    assert sorted(torch.cat(rows).tolist()) == split.rows["train"].tolist()
    assert [set(split.labels[task].tolist()) for task in rows] == [set(c.tolist()) for c in split.task_classes(seed)]


@given(st.lists(st.integers(4, 60), min_size=5, max_size=12), st.sampled_from(["50/10/40", "98,1,1", "1,1,98"]))
def test_parts_and_tasks_never_overlap(sizes, shares):
    folders = listed({f"c{at}": size for at, size in enumerate(sizes)})
    whole, capped = (split_images(folders, DataSettings(split=shares, max_images=most)) for most in (None, 70))
    assert sum(len(names(whole, part)) for part in whole.rows) == len(set(whole.files)) == sum(sizes)
    assert len(capped.files) <= 70
    for part, rows in capped.rows.items():
        assert names(capped, part) <= names(whole, part)
        assert len(capped.labels[rows].unique()) == len(sizes)
    assert torch.equal(torch.cat(whole.task_rows(3)).sort().values, whole.rows["train"])


def test_what_the_cpu_preset_tunes_on_is_not_in_the_papers_test_set():
    folders = listed(dict.fromkeys("abcde", 100))
    paper, short = (split_images(folders, DataSettings(split=shares)) for shares in ("80,10,10", "50,10,40"))
    assert names(paper, "test") < names(short, "test")


def test_the_root_is_found_from_above_whatever_lies_around(tmp_path):
    root = write_classes(tmp_path / "download" / "2750", ["Forest", "RIVER", "SeaLake"], 4, suffix=".JPG")
    clean = find_class_folders("eurosat", root)
    shutil.copytree(root, tmp_path / "download" / "__MACOSX" / "2750")
    shutil.copytree(root / "Forest", root / ".ipynb_checkpoints")
    for stray in ("Forest/._0.JPG", "Forest/Thumbs.db", "README.txt", "overview.png"):
        (root / stray).write_text("stray")
    assert find_class_folders("folder", tmp_path).files == clean.files
    write_classes(tmp_path / "other", ["forest", "river", "beach", "ship", "lake"], 1)
    assert find_class_folders("eurosat", tmp_path) == clean
    assert "a subset of EuroSAT: 12 images in 3 classes, where the archive has 27,000 in 10" in clean.shortfall


def test_missing_and_ambiguous_data_is_explained(tmp_path):
    for place in (tmp_path, tmp_path / "nowhere"):
        with pytest.raises(UserError, match=r"download NWPU-RESISC45\.zip from https://"):
            find_class_folders("resisc45", place)
    (tmp_path / "a.zip").touch()
    with pytest.raises(UserError, match="unpack it"):
        find_class_folders("eurosat", tmp_path / "a.zip")
    for part in ("train", "val"):
        write_classes(tmp_path / part, 2, 1)
    with pytest.raises(UserError, match=r"several sets.*train.*val"):
        find_class_folders("folder", tmp_path)
    with pytest.raises(UserError, match="--set tasks=2"):
        split_images(listed({"a": 6, "b": 60}), DataSettings())
    with pytest.raises(UserError, match="class0 has 1 image"):
        split_images(find_class_folders("folder", tmp_path / "val"), DataSettings(tasks=2))


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P"])
def test_every_kind_of_picture_becomes_the_central_rgb_square(tmp_path, mode, suffix):
    pixels = np.zeros((16, 40, 3), np.uint8)
    pixels[:, 12:28] = 153
    Image.fromarray(pixels).convert(mode, dither=None).save(tmp_path / f"a{suffix}")
    assert decode(tmp_path / f"a{suffix}", RGB).unique().tolist() == [153]


def test_deep_images_keep_their_values_and_lose_their_nodata(tmp_path):
    pixels = np.full((5, 8, 8), 4321.5, np.float32)
    pixels[0, 0, :3] = [-9999, np.nan, -3.4e38]
    file = write_tiff(tmp_path / "a.tif", pixels, nodata=-9999)
    found = survey([file], 64, None, ())
    assert (found.bands[-1], found.eight_bit, found.side) == ("band5", False, 8)
    assert decode(file, found).unique().tolist() == [4321.5]
    with pytest.raises(UserError, match=r"a\.tif has 5 band.*most images have 3"):
        decode(file, RGB)
    with pytest.raises(UserError, match="names 2 bands"):
        survey([file], 64, ("red", "nir"), ())

    Image.fromarray(np.full((8, 8), 4321, np.uint16)).save(tmp_path / "a.png")
    assert decode(tmp_path / "a.png", survey([tmp_path / "a.png"], 64, None, ())).unique().tolist() == [4321]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_broken_file_is_named(tmp_path, suffix, kept):
    file = write_classes(tmp_path, 1, 1, 64, suffix) / "class0" / f"0{suffix}"
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(UserError, match=f"cannot read {file}"):
        decode(file, RGB)


def test_real_multiband_files_get_their_band_names(real_data):
    naip = survey(sorted((real_data / "scenes" / "naip").glob("*.tif")), 64, None, ())
    assert (naip.bands, naip.eight_bit) == (("red", "green", "blue", "nir"), True)
    files = sorted((real_data / "scenes" / "eurosat-13band").glob("*.tif"))
    eurosat = survey(files, 64, None, KNOWN_SETS["eurosat"].bands)
    # Almost no light gets through at the cirrus band.
    assert eurosat.bands[decode(files[0], eurosat).mean((1, 2)).argmin()] == "b10"


def test_images_are_decoded_once_unless_something_changed(tmp_path):
    files, decoded = sorted(write_classes(tmp_path / "data", 2, 3).rglob("*.png")), []

    def decode_at(at):
        decoded.append(at)
        return decode(files[at], RGB)

    def load():
        return cache.DecodedFiles(tmp_path / "cache", files, decode_at, (6, 3, RGB.side, RGB.side), True).load(
            lambda _: None
        )

    pixels, digest = load()
    assert np.array_equal(pixels, np.stack([decode(file, RGB) for file in files]))
    assert (load()[1], len(decoded)) == (digest, 6)
    flip_a_bit(next((tmp_path / "cache").glob("*.pixels")))
    assert (load()[1], len(decoded)) == (digest, 12)
    shutil.copy(files[0], files[1])
    assert load()[1] != digest
