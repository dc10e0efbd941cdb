"""The service layer: everything that the CLI, hooks, MCP tools, dashboard and API can do.

`hub.Service` holds the parts. Nothing is imported here, because clients load the light modules.
"""
