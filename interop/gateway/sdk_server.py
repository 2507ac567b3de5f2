"""A tool server on the official Python SDK, with the tools that the conformance suite calls.

It speaks every revision on $PORT, or with the argument `stateless` only 2026-07-28.
"""

import os
import sys
from typing import Annotated

import anyio
import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, Elicit, Image, ListRoots, MCPServer, Resolve, Sample
from pydantic import BaseModel, Field
from starlette.responses import Response

server = MCPServer("sdk", version="1", log_level="CRITICAL")


class Name(BaseModel):
    name: str


def ask_name() -> Elicit[Name]:
    return Elicit("Who are you?", Name)


def ask_model() -> Sample:
    text = types.TextContent(type="text", text="The capital of France?")
    return Sample([types.SamplingMessage(role="user", content=text)], max_tokens=10)


def ask_roots() -> ListRoots:
    return ListRoots()


@server.tool()
def test_simple_text() -> str:
    """Says something."""
    return "Hello"


@server.tool()
def test_image_content() -> Image:
    """Shows something."""
    return Image(data=b"\x89PNG", format="png")


@server.tool()
def test_error_handling() -> str:
    """Fails."""
    raise ValueError("as it should")


@server.tool()
async def test_tool_with_progress(ctx: Context) -> str:
    """Takes three steps."""
    for step in (0, 50, 100):
        await ctx.report_progress(step, 100)
        await anyio.sleep(0.05)
    return "Done"


@server.tool()
async def test_tool_with_logging(ctx: Context) -> str:
    """Logs three lines."""
    for line in ("started", "working", "completed"):
        await ctx.info(line)
        await anyio.sleep(0.05)
    return "Done"


@server.tool()
def test_input_required_result_elicitation(user: Annotated[Name, Resolve(ask_name)]) -> str:
    """Asks its user."""
    return f"Hello, {user.name}"


@server.tool(name="test_missing_capability")
@server.tool()
def test_input_required_result_sampling(
    answer: Annotated[types.CreateMessageResult, Resolve(ask_model)],
) -> str:
    """Asks the client's model."""
    return answer.content.text


@server.tool()
def test_input_required_result_list_roots(
    roots: Annotated[types.ListRootsResult, Resolve(ask_roots)],
) -> str:
    """Asks for roots."""
    return f"{len(roots.roots)} roots"


@server.tool()
async def test_trigger_tool_change(ctx: Context) -> str:
    """Announces a change."""
    await ctx.notify_tools_changed()
    return "Done"


@server.tool()
def in_region(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    """Has an argument that a header repeats."""
    return region


@server.resource("test://static-text", description="A text")
def static_text() -> str:
    return "Some text"


@server.resource("test://template/{id}/data", description="One of many")
def templated(id: str) -> str:
    return f"Data for {id}"


@server.prompt()
def test_simple_prompt() -> str:
    """A prompt."""
    return "Say hello"


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=["paris"])


def only_stateless(app):
    async def guarded(scope, receive, send):
        version = dict(scope.get("headers", [])).get(b"mcp-protocol-version")
        is_served = scope["type"] != "http" or version == b"2026-07-28"
        await (app if is_served else Response(status_code=400))(scope, receive, send)

    return guarded


if __name__ == "__main__":
    app = server.streamable_http_app()
    uvicorn.run(
        only_stateless(app) if "stateless" in sys.argv else app, port=int(os.environ["PORT"])
    )
