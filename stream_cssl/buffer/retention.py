"""The disk quota: how it is shared out, and what gives way to new chips."""

from dataclasses import dataclass

from stream_cssl.buffer.encoding import bytes_per_value
from stream_cssl.config.schema import Config
from stream_cssl.errors import UserError
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import remove
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.summary import trained_through

_SHARD_METADATA_BYTES = 4096
_MEMORY_SHARE_OF_QUOTA = 1 / 8


@dataclass(frozen=True)
class Quota:
    feed_bytes: int
    memory_chips: int
    chips_per_scene: int

    @classmethod
    def of(cls, config: Config, layout: ChipLayout | None) -> "Quota":
        """Judged on uncompressed sizes, so that no imagery can break it."""
        size, total = config.chips.size, config.buffer.max_size
        value_bytes = bytes_per_value(layout.units) if layout else 2
        chip_bytes = size**2 * (len(config.chips.bands) * value_bytes + 1)
        memory_chips = min(config.buffer.memory_chips, int(total * _MEMORY_SHARE_OF_QUOTA) // chip_bytes)
        # The old memory and the new one lie side by side for a moment.
        feed_bytes = total - 2 * (memory_chips * chip_bytes + _SHARD_METADATA_BYTES)
        # Half, so that a scene fits an empty buffer even if it has to be stored as float32.
        chips_per_scene = (feed_bytes - _SHARD_METADATA_BYTES) // (2 * chip_bytes)
        if chips_per_scene < 2:
            raise UserError(f"`buffer.max_size` is {total} bytes, too small for these chips; give a unit, as in 50GB")
        return cls(feed_bytes, memory_chips, min(config.chips.max_per_scene, chips_per_scene))


def make_room(state: StateDirectory, ledger: Ledger, quota: Quota, incoming_bytes: int) -> bool:
    """Evict the oldest trained shards until the new ones fit. False when the rest has yet to train."""
    with ledger.transaction():
        excess = ledger.total("feed_bytes") + incoming_bytes - quota.feed_bytes
        through = trained_through(ledger)
        evicted = []
        while excess > 0:
            oldest = ledger.rows("SELECT * FROM shards WHERE first_chip > 0 ORDER BY first_chip LIMIT 1")
            if not oldest or (last_chip := oldest[0]["first_chip"] + oldest[0]["chips"] - 1) > through:
                break
            shard = oldest[0]
            ledger.execute("DELETE FROM shards WHERE path = ?", shard["path"])
            ledger.execute("DELETE FROM chips WHERE id <= ?", last_chip)
            ledger.count("feed_bytes", -shard["bytes"])
            ledger.count("chips_evicted", shard["chips"])
            excess -= shard["bytes"]
            evicted.append(shard["path"])
        # Tells the scheduler that only training past this chip can free any space.
        full_after = through if excess > 0 else None
        if full_after != ledger.fact("buffer_full_after"):
            ledger.set_fact("buffer_full_after", full_after)
    for path in evicted:
        remove(state.buffer / path)
    return excess <= 0
