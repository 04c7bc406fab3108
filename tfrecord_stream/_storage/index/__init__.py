"""Record counts and offsets: finding, checking and writing them."""
