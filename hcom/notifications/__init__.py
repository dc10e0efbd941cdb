"""Telling the human that an agent needs them: on the desktop, by phone, and in the dashboard."""
