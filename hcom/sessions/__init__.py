"""Coding tools' sessions: which agent each is, what its hooks mean, and how it gets its mail."""
