"""This device's group: its members, its link to them, and what they may ask of it."""
