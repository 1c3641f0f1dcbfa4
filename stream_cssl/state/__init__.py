"""The state directory: its folders, its ledger and its locks."""
