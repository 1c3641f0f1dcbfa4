import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

from stream_cssl import UserError
from stream_cssl.replay.images import survey
from stream_cssl.replay.voc.catalogue import catalogue_of
from stream_cssl.replay.voc.curriculum import Curriculum
from stream_cssl.replay.voc.datasets import find_masked_set
from stream_cssl.replay.voc.decoding import DecodedTiles
from stream_cssl.replay.voc.legend import read_legend
from stream_cssl.replay.voc.plan import Stage, choose_work, plan_cells
from stream_cssl.replay.voc.presets import resolve_settings
from stream_cssl.replay.voc.published import published_figures
from stream_cssl.segmentation.protocol import SETTINGS, VOID
from tests.replay.test_data import write_tiff
from tests.support.masked_folders import painted, quarters, write_masked, write_pair


def settings(*overrides):
    return resolve_settings("cpu", "default", overrides)


def catalogue(root, *overrides):
    return catalogue_of(find_masked_set(root), settings(*overrides).data)


def stems(parts):
    return {part: {pair.image.stem for pair in pairs} for part, pairs in parts.items()}


def decoded(root, *overrides):
    found = catalogue(root, *overrides)
    tiles = sorted((t for tiles in found.parts.values() for t in tiles), key=lambda t: (t.pair.image, t.top, t.left))
    images = survey([tile.pair.image for tile in tiles], 32, None, ())
    return DecodedTiles(root / ".cache", tiles, found.legend, images, 32, False).load(torch.device("cpu"), float)[0]


@pytest.fixture
def voc(tmp_path):
    """a and b are listed for training and c for testing. Only SBD labels d."""
    root = tmp_path / "VOCdevkit" / "VOC2012"
    for number, name in enumerate("abcd"):
        write_pair(root / f"JPEGImages/{name}.jpg", root / f"SegmentationClass/{name}.png", quarters(number))
    (root / "SegmentationClass/d.png").unlink()
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    (root / "ImageSets/Segmentation/train.txt").write_text("\ufeffa\r\nb\r\n\r\n")
    (root / "ImageSets/Segmentation/val.txt").write_text("c")
    return root


def test_sbds_own_archive_adds_its_images_but_no_test_image(voc, tmp_path):
    assert stems(find_masked_set(tmp_path).parts) == {"train": {"a", "b"}, "test": {"c"}}
    (masks := tmp_path / "benchmark_RELEASE/dataset/cls").mkdir(parents=True)
    for name in "cd":
        savemat(masks / f"{name}.mat", {"GTcls": {"Segmentation": quarters(1, (19, 20))}})
    assert stems(find_masked_set(tmp_path).parts) == {"train": {"a", "b", "d"}, "test": {"c"}}
    classes = {tile.pair.image.stem: tile.classes for tiles in catalogue(tmp_path).parts.values() for tile in tiles}
    assert (classes["c"], classes["d"]) == ({3}, {20})


@pytest.mark.parametrize("line", ["{0}", "/JPEGImages/{0}.jpg /SegmentationClassAug/{0}.png"])
def test_the_augmented_list_is_read_in_both_of_its_forms(voc, line):
    shutil.copytree(voc / "SegmentationClass", voc / "SegmentationClassAug")
    shutil.copy(voc / "SegmentationClass/a.png", voc / "SegmentationClassAug/d.png")
    (voc / "ImageSets/Segmentation/train_aug.txt").write_text("\n".join(map(line.format, "ad")))
    parts = find_masked_set(voc).parts
    assert stems(parts) == {"train": {"a", "d"}, "test": {"c"}}
    assert parts["test"][0].mask.parent.name == "SegmentationClass"


def test_a_half_unpacked_archive_is_refused(voc):
    (voc / "JPEGImages/b.jpg").unlink()
    with pytest.raises(UserError, match="such as 'b'; unpack"):
        find_masked_set(voc)


def test_real_voc_is_dealt_as_its_masks_say(real_data):
    found = catalogue(real_data / "voc", "validation_share=0")
    assert {part: len(tiles) for part, tiles in found.parts.items()} == {"train": 209, "validation": 0, "test": 213}
    shown = [set(np.unique(Image.open(tile.pair.mask))) - {0, 255} for tile in found.parts["train"]]
    old, new = (np.array([bool(s & set(classes)) for s in shown]) for classes in (range(1, 16), range(16, 21)))
    curriculum = Curriculum(found, settings(), void_is_background=True)
    counts = [[len(curriculum.kept("train", step, setting)) for step in curriculum.steps] for setting in SETTINGS]
    assert counts == [[old.sum(), new.sum()], [(old & ~new).sum(), new.sum()], [(old & ~new).sum(), (new & ~old).sum()]]


@pytest.mark.parametrize("layout", ["{role}/{part}", "{part}/{role}"])
def test_a_users_own_parts_are_kept(tmp_path, layout):
    for part, count in (("Train", 10), ("val", 4)):
        write_masked(tmp_path, count, *(layout.format(role=role, part=part) for role in ("Images", "labels")))
    assert [len(tiles) for tiles in catalogue(tmp_path).parts.values()] == [8, 2, 4]


def test_an_untidy_folder_gives_what_a_tidy_one_does(tmp_path):
    tidy, untidy = (write_masked(tmp_path / name, 12) for name in ("tidy", "untidy"))
    for file in list(untidy.glob("masks/*")):
        with Image.open(file) as mask:
            mask.convert("P" if file.stem < "p4" else "RGB").save(file.with_name(f"{file.stem.upper()}_mask.PNG"))
        file.unlink()
    for stray in ("images/._p1.png", "masks/Thumbs.db", "images/p1.png.aux.xml", "images/unlabelled.png"):
        (untidy / stray).write_text("stray")
    assert decoded(tidy).masks.equal(decoded(untidy).masks)
    names = [
        [[t.pair.image.name for t in tiles] for tiles in catalogue(root).parts.values()] for root in (tidy, untidy)
    ]
    assert names[0] == names[1]
    assert "images/unlabelled.png" in find_masked_set(untidy).notices[0]


def test_parts_share_no_file_and_every_class_reaches_each(tmp_path):
    parts = catalogue(write_masked(tmp_path, side=64), "tile_size=32").parts.values()
    assert sum(len({tile.pair for tile in tiles}) for tiles in parts) == 40
    assert [set().union(*(tile.classes for tile in tiles)) for tiles in parts] == [{1, 2, 3, 4}] * 3


def test_a_large_geotiff_is_cut_into_tiles_and_nodata_is_void(tmp_path):
    mask = np.block([[quarters(0), quarters(1)], [quarters(2), quarters(3)]])
    image, values = 20 * painted(mask, 5).astype(np.uint16), 100 * mask.astype(np.int16)
    image[:, :2], values[:, -3:] = 0, -9999
    for folder, pixels, nodata in (("images", image, 0), ("masks", values[None], -9999)):
        (tmp_path / folder).mkdir()
        write_tiff(tmp_path / folder / "scene.tif", pixels, nodata=nodata)
    found = decoded(tmp_path, "tile_size=32")
    mask[:2] = mask[:, -3:] = VOID
    assert np.array_equal(found.masks.view(2, 2, 32, 32).transpose(1, 2).reshape(64, 64), mask)
    assert np.array_equal(found.pixels[2], image[:, 32:, :32])
    assert found.pixels.isfinite().all()


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("Background\nwater\ntree cover", ("water", "tree cover"), (0, 1, 2)),
        ("\ufeff# ours\r\n80: water\r\n10, tree\r\n0 No Data\r\n", ("water", "tree"), (-1, 80, 10)),
        ('"80","water",\n,\n10.0,tree\xa0cover,', ("water", "tree cover"), (0, 80, 10)),
        ("0\twater\n1\ttree", ("water", "tree"), (-1, 0, 1)),
        ("1 water\n255 snow\n7 background", ("water", "snow"), (7, 1, 255)),
    ],
)
def test_classes_txt_names_and_orders_the_classes(tmp_path, text, names, values):
    (tmp_path / "classes.txt").write_text(text)
    legend = read_legend(tmp_path / "classes.txt")
    assert (legend.names[1:], legend.values) == (names, values)
    assert [legend.class_of(value) for value in values[1:]] == [1, 2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("masks/p1.png", b"not a picture", "cannot read .*p1.png"),
        ("images/p1.png", b"", "cannot read .*p1.png"),
        ("masks/p1.png", np.ones((16, 32), np.uint8), "p1.png is 32 x 16; put them on one grid"),
        ("masks/p1.png", np.full((32, 32, 3), (9, 0, 0), np.uint8), "it has colours"),
        ("masks/extra.jpg", quarters(0), "JPEG blurs"),
        ("masks/extra.tif", np.full((32, 32), 0.5, np.float32), "it has fractions"),
        ("masks/p1.tif", quarters(0), "have the same name"),
        ("classes.txt", b"1 a\n2 b\n3 c", "has the value 4, which is no known class"),
        ("classes.txt", b"1 a\n1 b", "names a mask value twice"),
        ("classes.txt", b"1 a\nb", "the line 'b' is not a mask value and a name"),
        ("classes.txt", b"1e1,a\n2e1,b", "the line '1e1,a' is not"),
        ("classes.txt", "1 a".encode("utf-16"), "save it as UTF-8"),
        ("classes.txt", b"1 a", "learning in steps needs two"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    write_masked(tmp_path, 6)
    shutil.copy(tmp_path / "images/p0.png", tmp_path / "images/extra.png")
    (tmp_path / name).write_bytes(content) if isinstance(content, bytes) else Image.fromarray(content).save(
        tmp_path / name
    )
    with pytest.raises(UserError, match=message):
        decoded(tmp_path)


def test_a_replayed_image_keeps_the_labels_of_its_own_step(tmp_path):
    found = catalogue(write_masked(tmp_path))
    curriculum = Curriculum(found, settings("split=2-1", "replay_images=2"), void_is_background=False)
    taught = curriculum.taught(Stage(0, "fpn", "overlapped", "ce", "replay", 2), "train")
    visible = [tuple(labels[1:5].tolist()) for _, labels in taught]
    assert visible == [(0, 0, 0, 4)] * (len(taught) - 6) + [(1, 2, 0, 0)] * 4 + [(0, 0, 3, 0)] * 2
    assert all(found.parts["train"][row].classes & set(labels[1:5].tolist()) for row, labels in taught)


def test_the_plan_has_every_published_figure_and_trains_step_0_once():
    cells = plan_cells(resolve_settings("paper", "paper"), *choose_work(None, None), 1, 1)
    assert set(published_figures()) <= {".".join(cell.path) for cell in cells}
    first = {cell.stage.chain[0].label for cell in cells if cell.stage.network == "erfnet" and cell.stage.step}
    expected = ("overlapped, step 0", "disjoint, step 0", "disjoint, wn, step 0", "offline")
    assert first == {f"seed 0, erfnet, {name}" for name in expected}


def test_settings_may_be_spelt_as_in_the_paper():
    spelt = settings("setting=Full-Disjoint", "loss=UNCE+WN", "split=15\u20131")
    assert spelt == settings("data.setting=full_disjoint", "train.loss=unce_wn", "data.split=[15, 1]")
