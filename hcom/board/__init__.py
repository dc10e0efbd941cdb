"""The shared board: lists, claims and notes as events in the log, and following git.

`parts.Board` holds the parts. `records` and `merge` are the model, and do no input or output.
"""
