"""Reaching files and documents over http(s) and S3: hosts, tokens, signing and credentials."""
