"""The embed role: keep an embedding of every stored chip, in the serving space."""

import logging
import time

from stream_cssl.config.schema import Config
from stream_cssl.daemon.role import IDLE_SECONDS, Role, RoleContext
from stream_cssl.embedding.buffered import shard_pieces
from stream_cssl.embedding.embedder import Embedder
from stream_cssl.embedding.kept import KeptSpace, current_folder
from stream_cssl.embedding.pieces import embed_pieces
from stream_cssl.errors import UserError
from stream_cssl.learning.devices import choose_device, limit_gpu_memory
from stream_cssl.registry.shelf import Shelf
from stream_cssl.searching.index import ensure_index
from stream_cssl.serving.encoders import Encoders
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger

logger = logging.getLogger(__name__)

_VALUES_PER_ROUND = 2048 * 3 * 64**2
_CHIPS_PER_ROUND = 4096
_SECONDS_AFTER_A_PROBLEM = 10


class Embed(Role):
    def __init__(self, config: Config, ledger: Ledger, context: RoleContext) -> None:
        super().__init__(config, ledger, context)
        if not config.embeddings.enabled:
            raise UserError("the embed role is off; set `embeddings: true`")
        limit_gpu_memory(choose_device(config.device), config.serve.gpu_share)
        self._encoders = Encoders(lambda: Shelf.of(self.state), config.device, held=1, doing="embedding with")
        self._kept: KeptSpace | None = None

    def run(self) -> None:
        while True:
            self.context.stop.check()
            # Asked first, so that the last version and the last chips are seen.
            idle = self.context.until_idle and self.context.upstream_has_ended()
            self._encoders.refresh()
            embedder, layout = self._encoders.serving, ChipLayout.read(self.ledger)
            # A batch run would only have to embed again what it embedded before its last task.
            is_due = idle or not self.context.until_idle
            if is_due and embedder and layout and embedder.card.takes(layout) and self._advance(embedder):
                continue
            if idle:
                return
            time.sleep(_SECONDS_AFTER_A_PROBLEM if self._encoders.problem else IDLE_SECONDS)

    def _advance(self, embedder: Embedder) -> bool:
        """False once every chip has its embedding."""
        card = embedder.card
        if self._kept is None or self._kept.space != card.space or not self._kept.folder.is_dir():
            self._kept = KeptSpace(self.state, card.space, self.config.embeddings.max_size)
            logger.info("embedding in the space %s, from chip %d on", card.space, self._kept.through + 1)
        kept = self._kept
        first = self.ledger.value("SELECT min(first_chip) FROM shards WHERE first_chip > ?", kept.through)
        if first is not None:
            count = min(_VALUES_PER_ROUND // (len(card.bands) * card.chip_size**2) or 1, _CHIPS_PER_ROUND)
            pieces = shard_pieces(self.state, first, first + count - 1)
            rows, problems = embed_pieces(embedder, list(pieces), thumbnails=True)
            for source, problem in problems.items():
                logger.error("%s has no embeddings: %s", source, problem)
            through = max((piece.first_chip + piece.cells - 1 for piece in pieces), default=kept.through)
            kept.append(rows, through, ensure_index)
        if self.ledger.fact("embedded_through") != kept.through:
            self.ledger.set_fact("embedded_through", kept.through)
        # After a change of space, searches stay in the old one until the new one is whole.
        is_whole = kept.through >= self.ledger.total("chips_stored") or first is None
        if not kept.is_current and (is_whole or not current_folder(self.state).exists()):
            kept.make_current()
            logger.info("searches now use the space %s", card.space)
        return first is not None
