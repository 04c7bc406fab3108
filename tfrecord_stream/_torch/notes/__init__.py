"""What the ranks of a process group tell each other, without any of them waiting."""
