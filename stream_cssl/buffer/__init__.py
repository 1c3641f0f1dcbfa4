"""Chips in Zarr: shards, their commit, retention and the replay memory."""
