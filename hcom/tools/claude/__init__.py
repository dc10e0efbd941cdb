"""Claude Code.

A launch loads hcom as a plugin from HCOM_DIR. An idle session is woken through its own inbox
socket, by a child of that session, which is the only sender that every permission mode accepts.
"""
