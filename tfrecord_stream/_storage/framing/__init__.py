"""The frames of one file, plain or compressed, whole or damaged."""
