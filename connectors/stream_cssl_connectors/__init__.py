"""Sources, band and radiometry rules, and chip cutting. Imports neither torch nor `stream_cssl`."""
