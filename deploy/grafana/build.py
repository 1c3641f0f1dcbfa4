"""Writes the dashboards beside this file: python deploy/grafana/build.py"""

import json
import re
from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import VariableRefresh

_SOURCE = DataSourceRef("prometheus", "${datasource}")
_DAEMON = 'instance="$instance"'
# A title, a unit, and queries by their legend. @name is stream_cssl_name, of the chosen daemon.
Panel = tuple[str, str, dict[str, str]]


def _rate(counter: str) -> str:
    return f"rate(@{counter}[$__rate_interval])"


def _latency(quantile: float) -> str:
    return f"histogram_quantile({quantile}, sum by (le, route) ({_rate('http_request_seconds_bucket')}))"


_OPERATIONS: list[Panel] = [
    ("Age of the newest scene", "s", {"{{source}}": "time() - @source_newest_scene_timestamp_seconds"}),
    ("Source can be listed", "bool", {"{{source}}": "@source_up"}),
    (
        "Lag",
        "short",
        {
            "scenes to read": '@scenes{state="pending"}',
            "{{source}}: not yet fetched": "@source_lag",
            "{{source}}: to retry": "@source_retrying_scenes",
        },
    ),
    ("Backlog in chips", "short", {"to train": "@untrained_chips", "to embed": "@unembedded_chips"}),
    (
        "Chips stored, and rejected by reason",
        "cps",
        {"stored": _rate("chips_stored_total"), "{{reason}}": _rate("chips_rejected_total")},
    ),
    ("Quarantined scenes", "short", {"scenes": '@scenes{state="quarantined"}'}),
    ("Disk", "decbytes", {"free": "@disk_free_bytes", "buffer": "@buffer_bytes", "quota": "@buffer_quota_bytes"}),
    (
        "GPU and CPU",
        "percentunit",
        {"{{device}} busy": "@device_busy_ratio", "{{device}} memory": "@device_memory_ratio"},
    ),
    ("Restarts in the last hour", "short", {"{{role}}": "increase(@role_restarts_total[1h])"}),
    ("Request latency", "s", {"{{route}} median": _latency(0.5), "{{route}} 99%": _latency(0.99)}),
    ("Requests", "reqps", {"{{status}}": f"sum by (status) ({_rate('http_requests_total')})"}),
    ("Chips embedded over HTTP", "cps", {"chips": _rate("embedded_chips_total")}),
]
_LEARNING: list[Panel] = [
    ("Loss terms", "short", {"{{term}}": "@training_loss"}),
    ("Progress of the task", "percentunit", {"done": "@training_progress_ratio"}),
    ("Training speed", "cps", {"chips": _rate("training_chips_total")}),
    (
        "Drift and boundaries",
        "short",
        {"drift (above 1 is a shift)": "@drift_score", "{{reason}}": "increase(@tasks_closed_total[$__rate_interval])"},
    ),
    ("Tasks", "short", {"{{state}}": "@tasks"}),
    ("Gate scores", "percent", {"{{encoder}}": "@gate_score"}),
    (
        "Gate verdicts",
        "short",
        {"{{outcome}}": "@gate_verdicts_total", "held back in a row": "@gate_held_back_in_a_row"},
    ),
    ("Compatibility", "short", {"points lost": "@space_points_lost", "changes of space": "@space_changes_total"}),
    (
        "Age of the serving version",
        "s",
        {
            "{{version}}": "(time() - @serving_created_timestamp_seconds) "
            "* on (instance) group_left (version) @serving_info"
        },
    ),
]


def _expanded(query: str) -> str:
    def selector(metric: re.Match[str]) -> str:
        return f"stream_cssl_{metric[1]}{{{', '.join(filter(None, (_DAEMON, metric[2])))}}}"

    return re.sub(r"@(\w+)(?:\{(.*?)\})?", selector, query)


def _dashboard(name: str, panels: list[Panel]) -> str:
    daemons = "label_values(stream_cssl_ledger_up, instance)"
    board = dashboard.Dashboard(f"stream-cssl: {name}").uid(f"stream-cssl-{name}").tags(["stream-cssl"])
    board.refresh("1m").time("now-7d", "now").timezone("utc")
    board.with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    board.with_variable(
        dashboard.QueryVariable("instance")
        .datasource(_SOURCE)
        .query(daemons)
        .refresh(VariableRefresh.ON_DASHBOARD_LOAD)
    )
    for number, (title, unit, queries) in enumerate(panels, start=1):
        panel = timeseries.Panel().id(number).title(title).unit(unit).datasource(_SOURCE).span(8).height(8)
        for letter, (legend, query) in zip("ABCD", queries.items(), strict=False):
            panel.with_target(prometheus.Dataquery().ref_id(letter).expr(_expanded(query)).legend_format(legend))
        board.with_panel(panel)
    return json.dumps(board.build(), cls=JSONEncoder, sort_keys=True) + "\n"


def dashboards() -> dict[str, str]:
    return {
        f"{name}.json": _dashboard(name, panels)
        for name, panels in (("operations", _OPERATIONS), ("learning", _LEARNING))
    }


if __name__ == "__main__":
    for file_name, text in dashboards().items():
        (Path(__file__).parent / "dashboards" / file_name).write_text(text)
