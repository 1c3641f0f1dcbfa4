"""Scoring embeddings against labels, and continual learners over their tasks."""
