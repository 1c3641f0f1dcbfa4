"""Where two encoder versions differ."""
