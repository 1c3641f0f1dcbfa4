"""Checking a state directory, and backing it up. Both work beside a running daemon."""
