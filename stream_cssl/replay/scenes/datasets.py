"""Finding a data set's class folders, and knowing whether it is whole."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stream_cssl.errors import UserError
from stream_cssl.listing import subfolders
from stream_cssl.replay.folders import IMAGE_FOLDERS, MASK_FOLDERS, find_root, images_in


@dataclass(frozen=True)
class KnownSet:
    title: str
    credit: str
    source: str
    images: Mapping[str, int]  # by class, in lower case
    bands: tuple[str, ...] = ()  # of its multi-band edition


# fmt: off
_RESISC45_CLASSES = (
    "airplane", "airport", "baseball_diamond", "basketball_court", "beach", "bridge", "chaparral", "church",
    "circular_farmland", "cloud", "commercial_area", "dense_residential", "desert", "forest", "freeway", "golf_course",
    "ground_track_field", "harbor", "industrial_area", "intersection", "island", "lake", "meadow",
    "medium_residential", "mobile_home_park", "mountain", "overpass", "palace", "parking_lot", "railway",
    "railway_station", "rectangular_farmland", "river", "roundabout", "runway", "sea_ice", "ship", "snowberg",
    "sparse_residential", "stadium", "storage_tank", "tennis_court", "terrace", "thermal_power_station", "wetland",
)
_EUROSAT_IMAGES = {
    "annualcrop": 3000, "forest": 3000, "herbaceousvegetation": 3000, "highway": 2500, "industrial": 2500,
    "pasture": 2000, "permanentcrop": 2500, "residential": 3000, "river": 2500, "sealake": 3000,
}
_EUROSAT_BANDS = ("b01", "b02", "b03", "b04", "b05", "b06", "b07", "b08", "b09", "b10", "b11", "b12", "b8a")
# fmt: on
KNOWN_SETS = {
    "resisc45": KnownSet(
        "NWPU-RESISC45",
        "Cheng, Han and Lu 2017; non-commercial use",
        "NWPU-RESISC45.zip from https://huggingface.co/datasets/torchgeo/resisc45",
        dict.fromkeys(_RESISC45_CLASSES, 700),
    ),
    "eurosat": KnownSet(
        "EuroSAT",
        "Helber et al. 2019; Copernicus Sentinel data",
        "EuroSAT.zip or EuroSATallBands.zip from https://huggingface.co/datasets/torchgeo/eurosat",
        _EUROSAT_IMAGES,
        _EUROSAT_BANDS,
    ),
}


@dataclass(frozen=True)
class ClassFolders:
    root: Path
    files: dict[str, list[Path]]  # by class
    known: KnownSet | None

    @property
    def title(self) -> str:
        return self.known.title if self.known else self.root.name

    @property
    def shortfall(self) -> str | None:
        """How it differs from the official archive."""
        counts = {name.lower(): len(files) for name, files in self.files.items()}
        if self.known is None or counts == self.known.images:
            return None
        official = self.known.images
        is_subset = all(count <= official[name] for name, count in counts.items())
        return (
            f"{'a subset of' if is_subset else 'not the official'} {self.title}: {sum(counts.values()):,} images in "
            f"{len(counts)} classes, where the archive has {sum(official.values()):,} in {len(official)}"
        )


def find_class_folders(name: str, given: Path) -> ClassFolders:
    """`given` is the folder of class folders, or one above it."""
    known = KNOWN_SETS.get(name)
    remedy = (
        f"download {known.source}, unpack it, and pass that folder as --data"
        if known
        else "pass a folder that has a folder of JPEG, PNG or TIFF images for each class"
    )
    what = f"class folders of {known.title}" if known else "class folders"
    root = find_root(given, lambda folder: _classes_in(folder, known), what, remedy)
    files = {folder.name: sorted(images_in(folder)) for folder in _classes_in(root, known)}
    names = {name.lower() for name in files}
    if names & set(IMAGE_FOLDERS) and names & set(MASK_FOLDERS):
        raise UserError(f"{root} holds images and their masks, not class folders; use `replay-benchmark voc` on it")
    return ClassFolders(root, files, known)


def _classes_in(folder: Path, known: KnownSet | None) -> list[Path]:
    classes = [child for child in subfolders(folder) if any(images_in(child))]
    if known:
        official = [child for child in classes if child.name.lower() in known.images]
        # Other data sets have a forest and a river too.
        classes = official if 2 * len(official) > len(classes) else []
    return classes if len(classes) > 1 else []
