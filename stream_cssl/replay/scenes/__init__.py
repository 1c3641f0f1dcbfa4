"""The study of the first paper: continual self-supervised learning, scored by scene classification."""
