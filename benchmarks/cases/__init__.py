"""The cases of compare.py. Each side runs in a process of its own, so it imports what it needs there."""
