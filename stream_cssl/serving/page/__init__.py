"""The page at /. The server draws all of it, so it needs no script."""
