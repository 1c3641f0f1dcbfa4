"""Continual-learning methods. Each adds loss terms to Barlow Twins once there is a teacher."""

# Names, not classes, so that a config can be checked without importing torch.
METHODS = {
    "finetune": "stream_cssl.learning.methods.base:Method",
    "cbt": "stream_cssl.learning.methods.cbt:ContinualBarlowTwins",
    "cassle": "stream_cssl.learning.methods.cassle:Cassle",
    "decoupled": "stream_cssl.learning.methods.decoupled:Decoupled",
}
