"""The tables of Kalb and Beyerer 2022, by their path in results.json. A triple is classes 0-15, 16-20 and all."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from stream_cssl.replay.voc.plan import LOSSES
from stream_cssl.segmentation.protocol import SETTINGS

_SETTINGS = {
    "finetune": (4.5, 22.2, 8.8, 4.6, 23.0, 9.0, 5.1, 16.3, 7.8),
    "mas": (24.1, 10.8, 21.0, 30.6, 12.9, 26.4, 35.6, 12.9, 30.2),
    "ewc": (23.8, 11.8, 21.0, 28.1, 10.1, 23.8, 35.2, 10.9, 29.4),
    "replay": (41.3, 31.5, 39.0, 42.2, 29.1, 39.1, 48.2, 28.8, 43.6),
    "lwf": (45.8, 28.2, 41.6, 44.4, 25.4, 39.9, 35.9, 12.6, 30.4),
    "offline": 3 * (55.7, 47.6, 53.8),
}
_UNBIASED_LOSSES = {
    "finetune": (10.4, 21.8, 13.1, 16.5, 21.6, 17.7, 6.0, 15.5, 8.3, 7.7, 15.2, 9.5),
    "ewc": (48.2, 11.6, 39.4, 17.0, 9.5, 15.2, 41.1, 9.8, 33.6, 34.8, 9.7, 28.8),
    "mas": (45.8, 14.4, 38.3, 41.0, 13.9, 34.6, 39.1, 12.3, 32.7, 32.5, 11.8, 27.6),
    "lwf": (45.3, 22.9, 40.0, 46.6, 19.7, 40.2, 38.0, 13.8, 32.2, 38.8, 13.3, 32.8),
    "replay": (47.2, 31.4, 43.5, 48.1, 31.9, 44.3, 47.7, 28.0, 43.0, 48.8, 28.5, 44.0),
    "mib": (48.6, 21.7, 42.2, 49.4, 24.1, 43.3, 47.6, 19.7, 41.0, 48.6, 20.7, 42.0),
}
_RETRAINED = {
    "finetune": (28.0, 27.9, 22.0),
    "mas": (34.3, 36.2, 37.3),
    "ewc": (34.3, 35.1, 36.9),
    "lwf": (45.3, 43.3, 38.1),
    "replay": (42.6, 42.9, 45.6),
    "offline": (54.6, 54.6, 54.6),
}
_CLASSIFICATION = {
    "finetune": (13.6, 27.6, 17.1),
    "mas": (32.0, 27.8, 31.0),
    "ewc": (27.2, 25.4, 26.8),
    "lwf": (39.6, 32.7, 37.9),
    "replay": (42.1, 34.2, 40.1),
    "offline": (51.3, 54.8, 52.2),
}
_ARCHITECTURES = {
    "erfnet": (4.6, 23.0, 9.0, 10.4, 21.8, 13.1, 5.1, 16.3, 7.8, 6.0, 15.5, 8.3),
    "deeplabv3": (4.6, 24.7, 9.4, 21.4, 23.7, 21.9, 5.7, 16.8, 7.9, 5.7, 16.2, 8.2),
    "unet": (4.6, 25.6, 9.6, 12.7, 25.3, 15.7, 5.3, 16.2, 7.9, 6.1, 16.6, 8.6),
}

Triple = dict[str, float]


def published_figures() -> dict[str, Mapping[str, Triple]]:
    """By path, joined with dots."""
    by_setting = dict(_triples(_SETTINGS, [(setting,) for setting in SETTINGS]))
    losses = dict(_triples(_UNBIASED_LOSSES, list(product(SETTINGS[1:], LOSSES[1:]))))
    losses |= {(s, "ce", name): v for (s, name), v in by_setting.items() if s != "overlapped" and name != "offline"}
    architectures = dict(_triples(_ARCHITECTURES, list(product(SETTINGS[1:], LOSSES[:2]))))
    figures: dict[tuple[str, ...], Mapping[str, Triple]] = {
        (study, *path): {"miou": triple}
        for study, table in (("settings", by_setting), ("losses", losses), ("architectures", architectures))
        for path, triple in table.items()
    }
    figures |= {("classification", *path): {"accuracy": triple} for path, triple in _triples(_CLASSIFICATION, [()])}
    for name, values in _RETRAINED.items():
        for setting, value in zip(SETTINGS, values, strict=True):
            figures["retraining", setting, name] = {"miou": {"all": value}, "miou_before": by_setting[setting, name]}
    return {".".join(path): values for path, values in figures.items()}


def _triples(
    table: Mapping[str, Sequence[float]], columns: Sequence[tuple[str, ...]]
) -> Iterator[tuple[tuple[str, ...], Triple]]:
    for (name, values), (at, column) in product(table.items(), enumerate(columns)):
        yield (*column, name), dict(zip(("old", "new", "all"), values[3 * at : 3 * at + 3], strict=True))
