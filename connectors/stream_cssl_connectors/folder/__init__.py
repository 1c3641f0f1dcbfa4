"""A folder in which image files arrive."""
