"""The history and the one way into it. Each subject has its own kinds of event."""
