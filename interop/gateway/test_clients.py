"""Unchanged clients, in front of the official filesystem, git and "everything" servers."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from peers import ROOT, SDK_SERVER, Gateway, binary, command, node_program, web_server

REVISIONS = {"legacy": "2025-11-25", "auto": "2026-07-28"}
each_era = pytest.mark.parametrize("mode", REVISIONS)


@contextlib.asynccontextmanager
async def connect(gateway, name, mode, **callbacks):
    headers = {"authorization": "Bearer agent"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as web:
        transport = streamable_http_client(f"{gateway.url}/mcp/{name}", http_client=web)
        async with Client(transport, mode=mode, **callbacks) as client:
            assert client.protocol_version == REVISIONS[mode]
            yield client


def text(result):
    return "".join(block.text for block in result.content if block.type == "text")


def decision(result):
    return result.meta["macp/decision"]


async def approved(gateway, client, tool, arguments):
    """A call that is held, with progress notices, until it is approved."""
    steps = []

    async def on_progress(step, total, message):
        steps.append(step)

    call = client.call_tool(tool, arguments, progress_callback=on_progress)
    result, _ = await asyncio.gather(call, asyncio.to_thread(gateway.approve_next))
    assert steps and steps == sorted(set(steps)), steps
    assert decision(result)["status"] == "redeemed" and not result.is_error, text(result)
    return result


@pytest.fixture
def work(tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    (folder / "todo.txt").write_text("Ship it.")
    return folder


@pytest.fixture
def files(start_server, tmp_path, work):
    entry = command(node_program("mcp-server-filesystem"), work)
    gateway = Gateway(start_server, tmp_path, {"files": entry})
    gateway.publish_draft("files")
    return gateway


@each_era
@pytest.mark.parametrize("way", ["hosted", "wrapped"])
def test_python_reads_freely_and_writes_once_approved(files, work, tmp_path, mode, way):
    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///")])

    async def run():
        if way == "hosted":
            opening = connect(files, "files", mode, list_roots_callback=roots)
        else:
            words = [
                "mcp",
                "files",
                "--tenant",
                "acme",
                "--",
                node_program("mcp-server-filesystem"),
            ]
            variables = {"MACP_URL": files.url, "MACP_TOKEN": "agent", "PATH": os.environ["PATH"]}
            wrapper = StdioServerParameters(
                command=binary(), args=[*words, str(work)], env=variables
            )
            opening = Client(wrapper, mode=mode, list_roots_callback=roots)
        async with opening as client:
            assert client.protocol_version == REVISIONS[mode]
            names = [tool.name for tool in (await client.list_tools()).tools]
            assert len(names) == 15 and names[-1] == "resume_files_call"
            read = await client.call_tool("read_text_file", {"path": str(work / "todo.txt")})
            assert read.structured_content == {"content": "Ship it."}
            # The client's roots would have opened all of `/`.
            assert (await client.call_tool("read_text_file", {"path": "/etc/passwd"})).is_error

            target = work / "new.txt"
            pending = await client.call_tool("write_file", {"path": str(target), "content": "x"})
            assert pending.is_error and decision(pending)["url"] in text(pending)
            decision_id = files.approve_next()
            assert decision(pending)["decisionId"] == decision_id and not target.exists()
            resumed = await client.call_tool("resume_files_call", {"decisionId": decision_id})
            assert not resumed.is_error and target.read_text() == "x"
            files.verify(decision_id, tmp_path)

            edits = [{"oldText": "x", "newText": "y"}]
            await approved(files, client, "edit_file", {"path": str(target), "edits": edits})
            assert target.read_text() == "y"

    asyncio.run(run())


@pytest.mark.parametrize("kind", ["sdk", "legacy", "auto"])
def test_typescript_is_held_on_a_write(files, work, kind):
    script, target = Path(__file__).with_name("client.mjs"), work / "new.txt"
    words = ["node", script, kind, f"{files.url}/mcp/files", target]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "held\n" and not target.exists()
        decision_id = files.approve_next()
        seen = json.loads(process.stdout.readlines()[-1])
    assert seen["revision"] == REVISIONS.get(kind, "2025-11-25") and "write_file" in seen["names"]
    for name, status in [("pending", "pending"), ("result", "redeemed")]:
        found = seen[name]["_meta"]["macp/decision"]
        assert (found["decisionId"], found["status"]) == (decision_id, status)
    assert seen["pending"]["isError"] and target.read_text() == kind


def test_the_example_agent_goes_on_once_its_write_is_approved(files, work, tmp_path):
    words = [sys.executable, ROOT / "examples/mcp/agent.py", "--url", f"{files.url}/mcp/files"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        assert any("it is pending" in line for line in process.stdout)
        assert not (work / "done.txt").exists()
        decision_id = files.approve_next()
        assert "Successfully wrote" in process.stdout.read()
    assert process.returncode == 0 and (work / "done.txt").read_text() == "Done: Ship it."
    files.verify(decision_id, tmp_path)


@each_era
def test_git_takes_nulls_and_commits_once_approved(start_server, tmp_path, work, mode):
    def git(*words):
        return subprocess.check_output(["git", "-C", work, *words], text=True)

    git("init", "--quiet")
    git("-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "--allow-empty", "-m", "0")
    entry = command(sys.executable, "-m", "mcp_server_git", "--repository", work)
    gateway = Gateway(start_server, tmp_path, {"git": entry})
    gateway.publish_draft("git")

    async def run():
        async with connect(gateway, "git", mode) as client:
            here = {"repo_path": str(work)}
            log = await client.call_tool("git_log", {**here, "start_timestamp": None})
            assert "Message: 0" in text(log).replace("'", ""), text(log)
            await approved(gateway, client, "git_add", {**here, "files": ["todo.txt"]})
            await approved(gateway, client, "git_commit", {**here, "message": "Add the list"})

    asyncio.run(run())
    assert git("log", "--format=%s").split("\n") == ["Add the list", "0", ""]


async def answer_form(context, params):
    return types.ElicitResult(action="accept", content={"name": "Tester"})


async def answer_model(context, params):
    content = types.TextContent(type="text", text="Paris")
    return types.CreateMessageResult(role="assistant", content=content, model="script")


ASKABLE = {"elicitation_callback": answer_form, "sampling_callback": answer_model}


@each_era
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_everything_asks_its_caller_under_one_approval(start_server, tmp_path, mode, transport):
    async def run(gateway):
        async with connect(gateway, "all", mode, **ASKABLE) as client:
            assert client.server_capabilities.resources is None
            with pytest.raises(MCPError, match="passes them through"):
                await client.list_prompts()
            assert "5" in text(await client.call_tool("get-sum", {"a": 2, "b": 3}))
            asked = await approved(gateway, client, "trigger-elicitation-request", {})
            assert "Tester" in text(asked)
            sampled = await approved(gateway, client, "trigger-sampling-request", {"prompt": "?"})
            assert "Paris" in text(sampled)
            if transport == "stdio":
                seen = json.loads(text(await client.call_tool("get-env", {})))
                assert set(seen) == {"PATH", "OWN"}

    program = node_program("mcp-server-everything")
    with contextlib.ExitStack() as stack:
        entry = command(program, env={"OWN": "1"})
        if transport == "http":
            entry = {"url": stack.enter_context(web_server([program, "streamableHttp"]))}
        gateway = Gateway(start_server, tmp_path, {"all": entry})
        gateway.publish_draft("all")
        asyncio.run(run(gateway))


@each_era
def test_a_stateless_server_asks_a_caller_of_either_era(start_server, tmp_path, mode):
    async def run(gateway):
        async with connect(gateway, "sdk", mode, **ASKABLE) as client:
            await client.list_tools()
            asked = await approved(gateway, client, "test_input_required_result_elicitation", {})
            assert text(asked) == "Hello, Tester"
            await approved(gateway, client, "test_tool_with_progress", {})
            marked = await approved(gateway, client, "in_region", {"region": " Zürich"})
            assert text(marked) == " Zürich"

    with web_server([*SDK_SERVER, "stateless"]) as url:
        gateway = Gateway(start_server, tmp_path, {"sdk": {"url": url}})
        gateway.publish_draft("sdk")
        asyncio.run(run(gateway))
