"""The papers' experiments, offline, on the daemon's own update."""
