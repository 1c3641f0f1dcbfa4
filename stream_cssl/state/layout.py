"""What all chips of a state directory have in common. The first stored scene fixes it."""

from dataclasses import asdict, dataclass

from stream_cssl.errors import UserError
from stream_cssl.state.ledger import Ledger
from stream_cssl_connectors.settings import ChipSettings


@dataclass(frozen=True)
class ChipLayout:
    bands: tuple[str, ...]
    units: tuple[str, ...]
    size: int
    resolution: float | None  # None while only plain pictures have been stored

    @classmethod
    def read(cls, ledger: Ledger) -> "ChipLayout | None":
        stored = ledger.fact("chip_layout")
        return stored and cls(tuple(stored["bands"]), tuple(stored["units"]), stored["size"], stored["resolution"])

    def write(self, ledger: Ledger) -> None:
        ledger.set_fact("chip_layout", asdict(self))

    def check(self, settings: ChipSettings) -> None:
        for name in ("bands", "size", "resolution"):
            stored, configured = getattr(self, name), getattr(settings, name)
            refuse_change(f"chips.{name}", stored or configured, configured or stored)


def refuse_change(key: str, stored: object, configured: object) -> None:
    if configured != stored:
        was, now = (f"[{', '.join(value)}]" if isinstance(value, tuple) else value for value in (stored, configured))
        raise UserError(
            f"`{key}` is {now}, but this state directory was built with {was}; set it back, or "
            "use a new `state_dir`, which reads the feeds again"
        )
