"""Tensors in, weights out. Needs only torch and timm."""
