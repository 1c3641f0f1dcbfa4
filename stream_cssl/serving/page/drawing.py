"""The geometry of the page's pictures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely

_MAP_ASPECT, _LEAST_DEGREES, _COAST_FROM_DEGREES = 1.25, 0.01, 2
_GRATICULE_STEPS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60)
CHART_WIDTH, CHART_HEIGHT = 300, 80


@dataclass(frozen=True)
class MapFrame:
    """Plate carrée, true at the middle latitude."""

    west: float
    north: float
    per_longitude: float
    per_latitude: float
    width: int = 600
    height: int = round(600 / _MAP_ASPECT)

    @classmethod
    def around(cls, shapes: Sequence[Any]) -> Self:
        west, south, east, north = shapely.total_bounds(shapes)
        squeeze = max(math.cos(math.radians((south + north) / 2)), 0.2)
        degrees = 1.2 * max(north - south, (east - west) * squeeze / _MAP_ASPECT, _LEAST_DEGREES)
        scale = cls.height / degrees
        return cls(
            (west + east - cls.width / scale / squeeze) / 2, (south + north + degrees) / 2, scale * squeeze, scale
        )

    @property
    def shows_coast(self) -> bool:
        """Closer in, a coastline this coarse would mislead."""
        return self.height / self.per_latitude >= _COAST_FROM_DEGREES

    def point(self, longitude: float, latitude: float) -> tuple[float, float]:
        return round((longitude - self.west) * self.per_longitude, 1), round(
            (self.north - latitude) * self.per_latitude, 1
        )

    def path(self, shape: Any) -> str:
        rings = (part.exterior.coords for part in shapely.get_parts(shape) if part.geom_type == "Polygon")
        return "".join("M" + " ".join("{},{}".format(*self.point(*corner)) for corner in ring) + "Z" for ring in rings)

    def meridians(self) -> list[tuple[float, str]]:
        return [(self.point(x, 0)[0], f"{x:g}°") for x in _ticks(self.west, self.width / self.per_longitude, 180)]

    def parallels(self) -> list[tuple[float, str]]:
        span = self.height / self.per_latitude
        return [(self.point(0, y)[1], f"{y:g}°") for y in _ticks(self.north - span, span, 90)]


def _ticks(start: float, span: float, limit: int) -> list[float]:
    step = next((step for step in _GRATICULE_STEPS if span / step <= 7), _GRATICULE_STEPS[-1])
    ticks = np.arange(math.ceil(start / step), math.floor((start + span) / step) + 1) * step
    return [tick for tick in ticks.round(3).tolist() if abs(tick) <= limit]


@dataclass(frozen=True)
class Chart:
    """One loss term, with the tasks side by side."""

    low: float
    high: float
    last: float
    lines: dict[int, tuple[float, str]]  # by task: its left edge, and its points

    @classmethod
    def of(cls, by_task: dict[int, list[tuple[float, float]]], tasks: Sequence[int]) -> Self:
        """Points are (share of the task done, loss)."""
        values = [loss for points in by_task.values() for _, loss in points]
        low, high, width = min(values), max(values), CHART_WIDTH / len(tasks)

        def line(left: float, points: list[tuple[float, float]]) -> tuple[float, str]:
            heights = [CHART_HEIGHT * (high - loss) / (high - low or 1) for _, loss in points]
            drawn = [f"{left + share * width:.1f},{y:.1f}" for (share, _), y in zip(points, heights, strict=True)]
            return round(left, 1), " ".join([drawn[0], *drawn])  # so that a single point shows

        return cls(low, high, values[-1], {t: line(tasks.index(t) * width, points) for t, points in by_task.items()})
