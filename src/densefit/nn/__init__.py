"""What a network computes: layer specifications, the architecture and named parameters."""
