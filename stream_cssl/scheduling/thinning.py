"""Taking fewer chips from each scene when the feed outruns training."""

import math

from stream_cssl.state.ledger import Ledger


def share_out_backlog(ledger: Ledger, backlog_chips: int, per_scene: int) -> None:
    """After a poll: give every unread scene an equal part of the backlog, if they could overfill it."""
    unread = ledger.value("SELECT count(*) FROM scenes WHERE state = 'pending'")
    if unread * per_scene > backlog_chips:
        allowance = backlog_chips / unread
        ledger.execute(
            "UPDATE scenes SET allowance = ?1 WHERE state = 'pending' AND (allowance IS NULL OR allowance > ?1)",
            allowance,
        )


def chips_allowed(scene: int, allowance: float | None, untrained: int, backlog_chips: int, per_scene: int) -> int:
    """Before a read: the scene's part, falling to nothing as untrained chips go from one backlog to two."""
    part = min(allowance or per_scene, per_scene) * min(max(2 - untrained / backlog_chips, 0), 1)
    # Multiples of the golden ratio spread the fractions evenly over consecutive scenes.
    return math.floor(part + scene * (math.sqrt(5) - 1) / 2 % 1)
