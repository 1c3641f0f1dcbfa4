"""Results as a page and as CSV."""
