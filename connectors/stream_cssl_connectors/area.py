"""An area of interest in degrees. It may cross the antimeridian."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Bbox = tuple[float, float, float, float]  # west, south, east, north


@dataclass(frozen=True)
class Area:
    bbox: Bbox  # west lies above east across the antimeridian
    outline: str | None = None  # WKB in hex, cut at the antimeridian; None fills the box

    @classmethod
    def of_item(cls, bbox: Bbox) -> Self:
        """A footprint across the antimeridian often gets the box of its vertices, which leaves out its real place."""
        west, south, east, north = bbox
        return cls((-180, south, 180, north) if east - west > 180 or max(-west, east) > 180 else bbox)

    @property
    def boxes(self) -> list[Bbox]:
        """One box, or one on each side of the antimeridian."""
        west, south, east, north = self.bbox
        return [self.bbox] if west <= east else [(west, south, 180, north), (-180, south, east, north)]

    def meets(self, other: "Area") -> bool:
        """Whether it touches the other's box."""
        if self.outline:
            import shapely

            outline = shapely.from_wkb(self.outline)
            return any(outline.intersects(shapely.box(*box)) for box in other.boxes)
        return any(
            a[0] <= b[2] and b[0] <= a[2] and a[1] <= b[3] and b[1] <= a[3] for a in self.boxes for b in other.boxes
        )

    def contains(self, longitude: "NDArray[np.float64]", latitude: "NDArray[np.float64]") -> "NDArray[np.bool_]":
        if self.outline:
            import shapely

            outline = shapely.from_wkb(self.outline)
            inside: NDArray[np.bool_] = shapely.intersects_xy(outline, (longitude + 180) % 360 - 180, latitude)
            return inside
        west, south, east, north = self.bbox
        width = east - west if west <= east else east - west + 360
        return ((longitude - west) % 360 <= width) & (south <= latitude) & (latitude <= north)
