"""The wire formats that midline speaks, one folder each, and reading their request bodies."""
