"""Task boundaries, and keeping the feed within reach of training."""
