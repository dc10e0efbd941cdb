"""All that a person, script or agent can do: one typed function each.

Those marked `@operation` run in the daemon. A front end calls one with `call(operation, ...)` on
its `Client` or `Request`, and mypy checks the arguments and the result. One may be tried again
after a crash, so it must bear being repeated.

`launching`, `transcripts` and `doctor` need the caller's terminal, variables or files. They run in
the caller's process, and call the others.
"""
