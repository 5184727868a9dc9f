"""What the formats share for answering a client, as its provider would."""
