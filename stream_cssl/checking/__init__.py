"""`check`: a dry run of ingest that stores nothing."""
