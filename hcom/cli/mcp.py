"""`hcom mcp`. Without options the entry point runs the pipe itself, and loads none of this."""

import click

from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.ipc.mcp_pipe import Pipe


@parsing.command(json=False)
@click.option("--as", "--name", "name", metavar="NAME", help="Join, or speak, as this agent.")
def mcp(request: Request, name: str | None) -> None:
    """Serve hcom's tools to an MCP client, on stdin and stdout.

    Inside an agent the tools speak as that agent. Any other client joins under a made-up name for
    as long as it is connected, or for good with --as.

    \b
      {"mcpServers": {"hcom": {"command": "hcom", "args": ["mcp", "--as", "nova"]}}}
    """
    Pipe(name).run()
