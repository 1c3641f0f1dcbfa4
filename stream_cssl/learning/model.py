"""An encoder with the projector that trains beside it."""

from collections.abc import Mapping

from torch import Tensor, nn

from stream_cssl.learning.encoder import Encoder


def mlp(inputs: int, size: int, layers: int) -> nn.Sequential:
    # No biases: BatchNorm, or the loss's own centring, would remove each one.
    modules: list[nn.Module] = [nn.Linear(inputs, size, bias=False)]
    for _ in range(layers - 1):
        modules += [nn.BatchNorm1d(size), nn.ReLU(inplace=True), nn.Linear(size, size, bias=False)]
    return nn.Sequential(*modules)


class Model(nn.Module):
    def __init__(self, encoder: Encoder, projector_size: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.projector_size = projector_size
        self.projector = mlp(encoder.embedding_size, projector_size, layers=3)
        self.method_state: dict[str, Tensor] = {}

    def training_state(self) -> dict[str, Tensor]:
        """All that the next task needs besides the encoder."""
        method_state = {f"method.{name}": tensor for name, tensor in self.method_state.items()}
        return self.projector.state_dict(prefix="projector.") | method_state

    @classmethod
    def restore(cls, encoder: Encoder, training_state: Mapping[str, Tensor]) -> "Model":
        model = cls(encoder, len(training_state["projector.0.weight"]))
        model.projector.load_state_dict(with_prefix_removed(training_state, "projector."))
        model.method_state = with_prefix_removed(training_state, "method.")
        return model


def with_prefix_removed(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
