"""Thin commands. They import what they need when they run, so that `--help` is instant."""
