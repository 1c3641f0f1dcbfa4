"""Which files make one scene, judged by their names alone."""

import re
from collections import defaultdict
from collections.abc import Iterable

from stream_cssl_connectors.scene import WHOLE_IMAGE

_BANDS = (
    r"(?:s[rt]_)?b(?:0?[1-9]|1[0-2]|0?8a)|coastal|blue|green|red|rededge[123]?|nir(?:0[89])?|swir(?:1|2|16|22)|pan|"
    r"cirrus|vv|vh|hh|hv|scl|qa_pixel|fmask"
)
# The other layers of Sentinel-2, Landsat and HLS products, and the pictures that come with them.
_COMPANIONS = (
    r"tci|pvi|aot|wvp|cld|snw|cloud|snow|cloud_mask|visual|preview|browse|thumbnail|thumb_(?:large|small)|"
    r"qa_[a-z]+|s[rt]_[a-z_]+|[sv][az]a|bqa"
)
_BAND_FILE, _COMPANION_FILE = (
    re.compile(rf"(?:(?P<scene>.*?)[._ -])??(?P<layer>(?:{layers})(?:_\d+m)?)(?:\.rtc)?", re.IGNORECASE | re.DOTALL)
    for layers in (_BANDS, _COMPANIONS)
)
_IN_A_SAFE = re.compile(r"(.*\.safe)/(.*)", re.IGNORECASE | re.DOTALL)


def group_files(paths: Iterable[str], group_bands: bool) -> dict[str, list[tuple[str, str]]]:
    """Relative paths by scene name, each with its band's name or WHOLE_IMAGE."""
    scenes: dict[str, list[tuple[str, str]]] = defaultdict(list)
    others = []
    for path in sorted(paths):
        safe = _IN_A_SAFE.fullmatch(path) if group_bands else None
        band = _BAND_FILE.fullmatch(_stem(path)) if group_bands else None
        if safe and band and "IMG_DATA/" in safe[2].upper():
            scenes[safe[1]].append((band["layer"], path))
        elif band and not safe:
            scenes[_scene_name(path, band["scene"])].append((band["layer"], path))
        elif not safe or not _is_sentinel_2(safe[1]):
            others.append(path)
    for path in others:
        companion = _COMPANION_FILE.fullmatch(_stem(path))
        is_preview = path.lower().endswith((".jpg", ".jpeg", ".png")) and _scene_name(path, _stem(path)) in scenes
        if not (is_preview or (companion and _scene_name(path, companion["scene"]) in scenes)):
            scenes[path].append((WHOLE_IMAGE, path))
    return scenes


def _stem(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[0]


def _is_sentinel_2(product: str) -> bool:
    return product.rpartition("/")[2].upper().startswith("S2")


def _scene_name(path: str, prefix: str | None) -> str:
    return "/".join(filter(None, (path.rpartition("/")[0], prefix))) or "."
