"""Ours and a peer side by side on the same work, in turns, with their results checked against each other.

make bench ARGS="[CASE ...] [--json FILE] [--item SMALL_ITEM.json] [--device cuda] [--rounds N] [--ten-times]"
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import psutil

from benchmarks.cases.case import Setup
from stream_cssl.allocator import keep_freed_memory

_CASES: dict[str, tuple[Any, ...]] = {
    "train": ("train:Train", "resnet18", 64),
    "train-224": ("train:Train", "resnet50", 224),
    "views": ("views:Views", 64, 3),
    "views-224": ("views:Views", 224, 3),
    "views-12-bands": ("views:Views", 64, 12),
    "ingest": ("ingest:Ingest", "clear", 0),
    "ingest-cloudy": ("ingest:Ingest", "cloudy", 0),
    "ingest-30ms": ("ingest:Ingest", "clear", 0.03),
    "ingest-cloudy-30ms": ("ingest:Ingest", "cloudy", 0.03),
    "embed": ("embed:Embed",),
}
_LEFT_OUT = {"cpu": "train-224", "cuda": "ingest"}


def _call(name: str, method: str, *arguments: object) -> Any:
    multiprocessing.set_start_method("fork", force=True)
    if method in ("ours", "limit"):
        keep_freed_memory()  # as the command line does
    kind, *settings = _CASES[name]
    return getattr(resolve_name(f"benchmarks.cases.{kind}")(*settings), method)(*arguments)


def _in_a_new_process(name: str, method: str, *arguments: object) -> tuple[Any, float]:
    """The result, and the peak memory of the processes in MB, with shared pages counted once."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        call, peak = pool.submit(_call, name, method, *arguments), 0
        while wait([call], 0.5).not_done:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_full_info().pss for p in psutil.Process().children(recursive=True)))
        return call.result(), peak / 1e6


def compare(name: str, setup: Setup, rounds: int, ten_times: bool) -> dict[str, Any]:
    _in_a_new_process(name, "prepare", setup)
    runs = [{side: _in_a_new_process(name, side, setup) for side in ("ours", "peer")} for _ in range(rounds)]
    for run in runs:
        _call(name, "check", run["ours"][0].evidence, run["peer"][0].evidence)
    rates = {side: [run[side][0].rate for run in runs] for side in ("ours", "peer")}
    ours, peer = map(statistics.median, rates.values())
    result = {
        "ours": ours,
        "peer": peer,
        "ratio": ours / peer,
        "unit": resolve_name(f"benchmarks.cases.{_CASES[name][0]}").unit,
        "ratios": [a / b for a, b in zip(*rates.values(), strict=True)],
        "share_of_limit": ours / _in_a_new_process(name, "limit", setup)[0],
        "megabytes": {side: max(run[side][1] for run in runs) for side in rates},
        **runs[0]["ours"][0].notes,
    }
    if ten_times:
        _in_a_new_process(name, "prepare", larger := replace(setup, scale=10))
        outcome, megabytes = _in_a_new_process(name, "ours", larger)
        result["ten_times"] = {"ours": outcome.rate, "megabytes": megabytes}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(_CASES))
    parser.add_argument("--json", type=Path)
    parser.add_argument("--item", type=Path, help="a small Sentinel-2 item to tile; the default is generated")
    parser.add_argument("--device", choices=list(_LEFT_OUT), default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ten-times", action="store_true", help="also run our side on ten times the work")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - _CASES.keys():
        parser.error(f"there is no case {min(unknown)}; choose from {', '.join(_CASES)}")

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(Path(folder), arguments.device, arguments.item)
        for name in arguments.cases or [case for case in _CASES if not case.startswith(_LEFT_OUT[setup.device])]:
            results[name] = compare(name, setup, arguments.rounds, arguments.ten_times)
            print(
                name, json.loads(json.dumps(results[name]), parse_float=lambda x: float(f"{float(x):.3g}")), flush=True
            )
            if arguments.json:
                arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
