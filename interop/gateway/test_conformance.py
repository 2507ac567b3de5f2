"""The protocol's own suite: what a server passes directly, it passes through the gateway."""

import collections
import contextlib
import json
import socket
import subprocess
import threading

import pytest
from peers import SDK_SERVER, Gateway, node_program, web_server

ALLOW_ALL = """
policyId: all
policyVersion: "1"
scope: { taskTypes: [tool-call], tenantRefs: [acme], toolRefs: ["*"] }
enforcement: observe
rules: []
expiresAfterSeconds: 600
"""

# The checks that pass only directly, and why. docs/mcp.md lists them too.
ANSWERS_IN_JSON = {"server-sse-streams-functional": "a lone answer comes as JSON, not as a stream"}
NO_RESUMING = {"server-sse-priming-event": "streams cannot be resumed, so events have no ids"}
EXCEPTIONS = {
    ("everything", "2025-11-25"): ANSWERS_IN_JSON | NO_RESUMING,
    ("sdk", "2025-11-25"): ANSWERS_IN_JSON,
}


@contextlib.contextmanager
def token_proxy():
    """The suite sends no token, so this adds one. Gives its URL, and a list for its target."""
    target = []

    def pump(source, sink, added):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data.replace(b" HTTP/1.1\r\n", b" HTTP/1.1\r\n" + added, 1))
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(target[0])
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                added = b"authorization: Bearer agent\r\n"
                for way in [(client, server, added), (server, client, b"")]:
                    threading.Thread(target=pump, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", target


def passed(url, revision, folder):
    """How often each check of each scenario has passed."""
    words = ["server", "--url", url, "--suite", "all", "--spec-version", revision, "-o", folder]
    subprocess.run([node_program("conformance"), *words], capture_output=True, timeout=600)
    return collections.Counter(
        check["id"]
        for report in folder.glob("*/checks.json")
        for check in json.loads(report.read_text())
        if check["status"] == "SUCCESS"
    )


def compare(start_server, folder, url, revision):
    """The checks that pass directly, and those that pass through the gateway."""
    entry = {"url": url, "passThrough": ["resources", "prompts", "roots"]}
    with token_proxy() as (front, target):
        gateway = Gateway(start_server, folder, {"s": entry}, MACP_HTTP_PUBLIC_URL=front)
        target.append(("127.0.0.1", int(gateway.url.rsplit(":", 1)[1])))
        gateway.macp("admin", "policy", "publish", "-", stdin=ALLOW_ALL)
        through = passed(f"{front}/mcp/s", revision, folder / "through")
    return passed(url, revision, folder / "direct"), through


@pytest.mark.parametrize(
    ("server", "revision", "least"),
    [("everything", "2025-11-25", 40), ("sdk", "2025-11-25", 45), ("sdk", "2026-07-28", 110)],
)
def test_what_passes_directly_passes_through(start_server, tmp_path, server, revision, least):
    everything = [node_program("mcp-server-everything"), "streamableHttp"]
    with web_server(SDK_SERVER if server == "sdk" else everything) as url:
        direct, through = compare(start_server, tmp_path, url, revision)
    print(f"{direct.total()} checks pass directly, and {through.total()} through the gateway")
    assert direct.total() >= least, "the suite did not run"
    assert set(direct - through) == set(EXCEPTIONS.get((server, revision), {}))
