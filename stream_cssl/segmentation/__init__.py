"""Class-incremental semantic segmentation. Tensors in, weights out."""
