"""hcom's tools for any MCP client.

Each client runs `ipc.mcp_pipe`, a small process. The SDK loads once, in the daemon, where
`session` serves the tools that modules add to `table`.

After ("mcp", caller, name), the pipe and the daemon exchange these frames:

    to the daemon   ("line", request id, bytes)     one JSON-RPC message from the client
                    ("written", ticket)             the answer with this ticket reached the client
                    ("unwanted", ticket)            it did not: the request had been cancelled
    to the pipe     ("line", id, ticket, bytes)     `id` is the request that it answers, if any
                    ("error", text)                 the session is refused, or was stopped
"""
