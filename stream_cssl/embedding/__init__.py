"""Embedding in bulk: scenes and the buffer to GeoParquet or rasters."""
