"""Encoder versions: their files, their cards and their place in the ledger."""
