# /// script
# requires-python = ">=3.11"
# dependencies = ["openai-agents==0.30.0"]
# ///
"""An agent of the OpenAI Agents SDK. Only its MCP server's URL says that there is a gate.

Its model is a script, unless --model names a real one, which then needs its API key.
"""

import argparse
import asyncio
import json
import re

from agents import Agent, Model, RunConfig, Runner
from agents.mcp import MCPServerStreamableHttp
from agents.testing import ModelCall, ModelStep, ScriptedModel, assistant_message, function_call

TASK = "Read todo.txt, and write to done.txt that it is done. If that is pending, resume it."
MAX_TURNS = 1000


def next_step(call: ModelCall) -> ModelStep:
    """Does what a model would: reads, writes, and resumes for as long as the write is pending."""
    items = [] if isinstance(call.input, str) else json.loads(json.dumps(call.input))
    outputs = [item["output"] for item in items if item.get("type") == "function_call_output"]
    texts = [output if isinstance(output, str) else output[0]["text"] for output in outputs]
    if texts and texts[-1] not in texts[:-1]:
        print(f"tool: {texts[-1].strip()}\n", flush=True)

    def use(tool: str, **arguments: str) -> ModelStep:
        return ModelStep(output=[function_call(tool, arguments, call_id=f"call-{len(texts)}")])

    if not texts:
        return use("read_text_file", path="todo.txt")
    if len(texts) == 1:
        return use("write_file", path="done.txt", content=f"Done: {texts[0]}")
    if pending := re.search(r'decisionId "(decision:\w+)"', texts[-1]):
        return use("resume_files_call", decisionId=pending[1])
    return ModelStep(output=[assistant_message("That is all.")])


async def run(url: str, token: str, model: str | Model) -> None:
    headers = {"Authorization": f"Bearer {token}"}
    # The first request starts the tool server, for which the SDK's five seconds may be too few.
    files = MCPServerStreamableHttp(
        {"url": url, "headers": headers, "timeout": 60}, client_session_timeout_seconds=60
    )
    async with files:
        agent = Agent(name="assistant", model=model, mcp_servers=[files])
        config = RunConfig(tracing_disabled=True)
        result = await Runner.run(agent, TASK, max_turns=MAX_TURNS, run_config=config)
        print(f"agent: {result.final_output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8080/mcp/files")
    parser.add_argument("--token", default="agent")
    parser.add_argument("--model")
    flags = parser.parse_args()
    script = ScriptedModel([ModelStep.respond(next_step)] * MAX_TURNS)
    asyncio.run(run(flags.url, flags.token, flags.model or script))
