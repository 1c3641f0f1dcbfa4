"""Matches as JSON, GeoJSON and a contact sheet."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from stream_cssl.errors import UserError
from stream_cssl.searching.collection import Match

_COLUMNS, _SIDE, _CAPTION, _GAP = 5, 160, 48, 8


def as_json(matches: Sequence[Match]) -> list[dict[str, Any]]:
    return [
        {
            "rank": rank,
            "similarity": round(match.similarity, 4),
            "chip": match.chip,
            "source": match.source,
            "datetime": match.datetime and match.datetime.isoformat(),
            "version": match.version,
            "longitude": centre and round(centre[0], 6),
            "latitude": centre and round(centre[1], 6),
        }
        for rank, match in enumerate(matches, start=1)
        for centre in [match.centre]
    ]


def as_geojson(matches: Sequence[Match]) -> dict[str, Any]:
    features = [
        {"type": "Feature", "geometry": match.geometry and match.geometry.__geo_interface__, "properties": properties}
        for match, properties in zip(matches, as_json(matches), strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def when(match: Match) -> str:
    return f"{match.datetime:%Y-%m-%d}" if match.datetime else ""


def where(match: Match) -> str:
    return "{:.4f},{:.4f}".format(*centre) if (centre := match.centre) else ""


def as_sheet(matches: Sequence[Match]) -> bytes:
    """A PNG file."""
    if not all(match.thumbnail for match in matches):
        raise UserError("a contact sheet needs pictures; embed with --thumbnails, or write .geojson")
    width, height, rows = _SIDE + _GAP, _SIDE + _CAPTION + _GAP, -(-len(matches) // _COLUMNS)
    sheet = Image.new("RGB", (min(len(matches), _COLUMNS) * width + _GAP, rows * height + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for at, match in enumerate(matches):
        left, top = at % _COLUMNS * width + _GAP, at // _COLUMNS * height + _GAP
        picture = Image.open(BytesIO(match.thumbnail or b""), formats=["JPEG"])
        sheet.paste(picture.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC), (left, top))
        caption = f"{at + 1}.  {match.similarity:.3f}   {when(match)}\nchip {match.chip}\n{where(match)}"
        pen.multiline_text((left, top + _SIDE + 2), caption, "black", font, spacing=2)
    file = BytesIO()
    sheet.save(file, "PNG", compress_level=1)
    return file.getvalue()
