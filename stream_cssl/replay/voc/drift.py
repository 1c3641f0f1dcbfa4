"""Where in the network a model has moved away from the model of step 0."""

import torch
from torch import Tensor

from stream_cssl.evaluation.layers import find_layers, stitched_networks
from stream_cssl.evaluation.overlap import confusion_matrix, iou_by_class, mean_of_known
from stream_cssl.evaluation.similarity import FEWEST_IMAGES, cka_by_layer
from stream_cssl.replay.spread import Record
from stream_cssl.segmentation.examples import Examples
from stream_cssl.segmentation.network import Segmenter

_BATCH = 4 * FEWEST_IMAGES


@torch.no_grad()
def drift_by_layer(old: Segmenter, new: Segmenter, first_task: Examples, samples: Tensor) -> tuple[Record, Tensor]:
    """Stitching and CKA by layer. Also the samples' masks from `old`, and then from each stitched network."""

    def miou(model: Segmenter) -> float:
        return mean_of_known(iou_by_class(confusion_matrix(model, first_task.batches(_BATCH), old.outputs))) or 0

    layers = find_layers(old, old.parts, samples[:1])
    before, after, masks = miou(old), [], [old(samples).argmax(1).byte().cpu()]
    for stitched in stitched_networks(old, new, layers):
        after.append(miou(stitched))
        masks.append(stitched(samples).argmax(1).byte().cpu())
    record = {
        "names": [layer.name for layer in layers],
        "encoder_layers": sum(layer.part == old.parts[0] for layer in layers),
        "stitching": [100 * value / before if before else None for value in after],
        "cka": cka_by_layer(old, new, layers, (images for images, _ in first_task.batches(_BATCH))),
    }
    return record, torch.stack(masks)
