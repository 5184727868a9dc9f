"""From a reply or a stream to a turn: what all formats share."""
