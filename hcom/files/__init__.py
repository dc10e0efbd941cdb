"""Files that travel with messages, or between two devices: kept once by hash, under a quota."""
