"""Unblocking and steering agents, on this device and on others.

Nothing here is stored. A request lasts for as long as the hook call that brought it, so losing the
daemon or the link answers nothing. The history keeps only who allowed which tool, and when.
"""
