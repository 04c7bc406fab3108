"""What crosses between a process and its DataLoader workers."""
