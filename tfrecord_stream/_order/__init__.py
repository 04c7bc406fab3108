"""Which record comes at which position: integer arithmetic that touches no file."""
