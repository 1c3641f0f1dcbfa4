"""A survey in words, and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pydantic import ByteSize

from stream_cssl.checking.preview import PERCENTILES, Preview
from stream_cssl.checking.survey import SourceSurvey
from stream_cssl.config.schema import Config


def problem_of(survey: SourceSurvey) -> str | None:
    if survey.error:
        return f"could not be listed: {survey.error}"
    if survey.trials and not survey.previews:
        return f"none of the scenes tried can be used: {survey.trials[0].problem}"
    return None


def as_json(survey: SourceSurvey) -> dict[str, Any]:
    return {
        **{name: getattr(survey, name) for name in ("name", "error", "scenes", "malformed", "is_complete")},
        "period": survey.period and [time.isoformat() for time in survey.period],
        "per_day": survey.per_day(),
        "tried": [
            {"item": trial.item, "problem": trial.problem}
            | ({k: v for k, v in asdict(trial.preview).items() if not k.endswith("examples")} if trial.preview else {})
            for trial in survey.trials
        ],
    }


def lines(survey: SourceSurvey, config: Config) -> Iterator[str]:
    period = " from {:%Y-%m-%d} to {:%Y-%m-%d}".format(*survey.period) if survey.period else ""
    at_least = "" if survey.is_complete or not survey.scenes else "at least "
    malformed = f", and {survey.malformed:,} malformed" if survey.malformed else ""
    yield f"Source {survey.name}: {at_least}{survey.scenes:,} scene(s){period}{malformed}"
    if survey.error:
        yield f"  Failing: {survey.error}"
    elif not survey.trials:
        yield "  There is nothing to try yet. If you expected scenes, check the source's filters."
    for trial in survey.trials:
        yield f"\n  {trial.item}"
        yield from (
            f"    {line}" for line in (_scene(trial.preview) if trial.preview else [f"Refused: {trial.problem}"])
        )
    if survey.previews:
        yield f"\n  {_estimate(survey, config)}"
    yield ""


def _scene(preview: Preview) -> Iterator[str]:
    layout = preview.layout
    place = f"{preview.crs}, {layout.resolution:g} m" if preview.crs else "no coordinate system"
    mask = f"cloud mask {preview.mask}" if preview.mask else "no cloud mask, so screened for nodata alone"
    yield f"{preview.platform}, {place}; {mask}"
    rejected = "".join(f", {count:,} {reason}" for reason, count in preview.rejected.items())
    yield f"{preview.cells:,} cells of {layout.size} px: {preview.chips:,} kept ({_size(preview.bytes)}){rejected}"
    if not preview.cells:
        yield "It is smaller than a chip, or lies outside the source's area."
    table = [("Band", "Asset", "Scaling", "Rule", "Nodata", "Unit", *(f"{share}%" for share in PERCENTILES))]
    table += [
        (
            band.band,
            f"{band.asset or ''} ({band.file.rpartition('/')[2][-40:]}, band {band.index})".strip(),
            f"x {band.scale:.4g} {'-' if band.offset < 0 else '+'} {abs(band.offset):.4g}",
            band.rule,
            "none" if band.nodata is None else f"{band.nodata:g}",
            str(band.unit),
            *([f"{value:.4g}" for value in band.percentiles] or ["-"] * len(PERCENTILES)),
        )
        for band in preview.bands
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _estimate(survey: SourceSurvey, config: Config) -> str:
    day = survey.per_day()
    if day is None:
        return "The scenes span less than a day, which is too little for an estimate."
    text = f"A day brings about {day['scenes']:,.1f} scenes, {day['chips']:,.0f} chips and {_size(day['bytes'])}"
    text += f", judging by {len(survey.previews)} scene(s)."
    if day["chips"]:
        text += f" That fills a task in {config.schedule.max_chips / day['chips']:,.1f} days."
    return text


def _size(count: float) -> str:
    return ByteSize(int(count)).human_readable(decimal=True)
