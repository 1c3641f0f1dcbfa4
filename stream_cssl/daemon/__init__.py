"""The three roles (ingest, learn, serve) and their supervisor. They share only the state directory."""
