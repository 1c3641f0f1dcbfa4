"""The losses, for use in other training loops."""

from stream_cssl.learning.losses import barlow_twins_loss, decoupled_distillation_loss

__all__ = ["barlow_twins_loss", "decoupled_distillation_loss"]
