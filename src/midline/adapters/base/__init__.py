"""What every wire format is built from: the `Adapter` class, and the shared steps of each direction."""
