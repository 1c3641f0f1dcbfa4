"""Finding a data set's class folders, and knowing whether it is whole."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from stream_cssl.errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
_DEEPEST_ROOT = 8  # EuroSAT's 13-band archive has its classes six folders down
_MOST_FOLDERS_IN_A_LEVEL = 10_000
_STRAY_FOLDERS = ("__MACOSX", "@eaDir", "lost+found")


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
    if given.is_file():
        raise UserError(f"{given} is a file; if it is the archive, unpack it and pass the folder as --data")
    if not given.is_dir():
        raise UserError(f"there is no folder {given}; {remedy}")
    level = [given.resolve()]
    for _ in range(_DEEPEST_ROOT + 1):
        found = {folder: classes for folder in level if (classes := _classes_in(folder, known))}
        if len(found) > 1:
            choices = ", ".join(map(str, list(found)[:4]))
            raise UserError(f"{given} holds several sets of class folders; pass one of them as --data: {choices}")
        if found:
            ((root, classes),) = found.items()
            return ClassFolders(root, {folder.name: sorted(_images_in(folder)) for folder in classes}, known)
        level = [child for folder in level for child in _subfolders(folder)]
        if len(level) > _MOST_FOLDERS_IN_A_LEVEL:
            raise UserError(f"{given} has too many folders to search; pass the data set's own folder as --data")
    raise UserError(f"found no class folders{f' of {known.title}' if known else ''} in {given}; {remedy}")


def _classes_in(folder: Path, known: KnownSet | None) -> list[Path]:
    classes = [child for child in _subfolders(folder) if any(_images_in(child))]
    if known:
        official = [child for child in classes if child.name.lower() in known.images]
        # Other data sets have a forest and a river too.
        classes = official if 2 * len(official) > len(classes) else []
    return classes if len(classes) > 1 else []


def _subfolders(folder: Path) -> list[Path]:
    children = (child for child in folder.iterdir() if child.name[0] != "." and child.name not in _STRAY_FOLDERS)
    return sorted((child for child in children if child.is_dir()), key=lambda child: child.name.lower())


def _images_in(folder: Path) -> Iterator[Path]:
    return (file for file in folder.iterdir() if file.suffix.lower() in IMAGE_SUFFIXES and file.name[0] != ".")
