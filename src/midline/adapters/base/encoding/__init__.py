"""From a request to its bytes: what all formats share."""
