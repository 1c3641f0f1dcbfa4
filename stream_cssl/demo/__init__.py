"""The offline demo. All of its imagery is generated."""
