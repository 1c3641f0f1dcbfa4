"""/"""

from base64 import b64encode
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from stream_cssl.errors import UserError
from stream_cssl.searching import results
from stream_cssl.searching.collection import Collection, Match
from stream_cssl.serving.page import contents
from stream_cssl.serving.page.drawing import CHART_HEIGHT, CHART_WIDTH, MapFrame
from stream_cssl.serving.search_routes import PlaceParameters, matches_of
from stream_cssl.serving.service import Service, TheService
from stream_cssl.state import wording
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.summary import summarise
from stream_cssl_connectors.errors import ConnectorError

router = APIRouter(include_in_schema=False)

_MATCHES = 10
_POLICY = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; form-action 'self'"
}
_templates = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
_templates.filters |= {
    "jpeg": lambda content: f"data:image/jpeg;base64,{b64encode(content).decode()}",
    "time": lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}" if seconds else "",
}
_templates.globals |= {"results": results, "wording": wording, "WIDTH": CHART_WIDTH, "HEIGHT": CHART_HEIGHT}


@router.get("/")
def page(service: TheService, chip: int | None = None, at: str | None = None) -> HTMLResponse:
    shown: dict[str, Any] = {"now": None, "outlines": [], "chips": [], "chip": chip, "at": at or None}
    if not service.is_replica:
        with service.state.ledger() as ledger:
            shown |= _from_ledger(service, ledger)
    matches, problem = _search(service, chip, at or None)
    shapes = [shape for _, shape in shown["outlines"]] + [match.geometry for match in matches if match.geometry]
    html = _templates.get_template("page.html").render(
        shown,
        matches=matches,
        problem=problem,
        frame=MapFrame.around(shapes) if shapes else None,
        versions=list(reversed(service.encoders.shelf().versions.values())),
        serving=service.encoders.serving and service.encoders.serving.card.version,
    )
    return HTMLResponse(html, headers=_POLICY)


def _from_ledger(service: Service, ledger: Ledger) -> dict[str, Any]:
    shown = {
        "now": summarise(ledger),
        "charts": contents.charts(ledger),
        "quarantine": contents.latest_quarantined(ledger),
    }
    if layout := ChipLayout.read(ledger):
        shown["outlines"] = contents.scene_outlines(ledger, layout)
        shown["chips"] = contents.recent_chips(service.state, ledger, layout)
    return shown


def _search(service: Service, chip: int | None, at: str | None) -> tuple[list[Match], str | None]:
    if chip is None and at is None:
        return [], None
    try:
        wanted = PlaceParameters.model_validate({"chip": chip, "at": at, "count": _MATCHES})
        return matches_of(service, Collection.kept_in(service.state), wanted), None
    except (UserError, ConnectorError, HTTPException) as error:
        return [], str(getattr(error, "detail", error)).replace(f"{service.state.root}/", "")
