"""The gateway, and the real tool servers behind it. MACP_NODE_MODULES says where npm put them."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOKENS = ROOT / "examples/mcp/tokens.json"
SDK_SERVER = [sys.executable, str(Path(__file__).with_name("sdk_server.py"))]
PATIENCE_SECS = 60


def binary():
    return os.path.abspath(os.environ["MACP_BINARY"])


def node_modules():
    return Path(os.environ["MACP_NODE_MODULES"])


def node_program(name):
    return str(node_modules() / ".bin" / name)


def command(program, *arguments, **settings):
    return {"command": program, "args": [str(word) for word in arguments], **settings}


def eventually(holds):
    deadline = time.monotonic() + PATIENCE_SECS
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def listening(words, port, **options):
    """Runs a program until the block ends, and first waits for its port."""

    def listens():
        assert process.poll() is None, f"{words} has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(words, **options) as process:
        try:
            eventually(listens)
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def web_server(words):
    """Runs a server that listens on $PORT, and gives its URL."""
    port, quiet = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with listening(words, port, env={**os.environ, "PORT": str(port)}, **quiet):
        yield f"http://127.0.0.1:{port}/mcp"


class Gateway:
    """`macp serve` with the example's tokens: admin, agent and approver."""

    def __init__(self, start_server, folder, servers, **variables):
        self.servers, file = servers, folder / "servers.json"
        file.write_text(json.dumps({"tenant": "acme", "mcpServers": servers}))
        self.url = start_server(
            MACP_MCP_FILE=str(file),
            MACP_AUTH_TOKENS_FILE=str(TOKENS),
            MACP_MESSAGE_LIMIT_PER_MINUTE="100000",
            PATH=os.environ["PATH"],
            **variables,
        ).http_url

    def macp(self, token, *arguments, stdin=None):
        variables = {"PATH": os.environ["PATH"], "MACP_URL": self.url, "MACP_TOKEN": token}
        done = subprocess.run(
            [binary(), *arguments], env=variables, input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def publish_draft(self, name, entry=None, allow_all=False):
        entry = entry or self.servers[name]
        words = ["policy", "draft", name, "--tenant", "acme", "--allow-read-only"]
        way = (
            ["--url", entry["url"]] if "url" in entry else ["--", entry["command"], *entry["args"]]
        )
        policy = self.macp("admin", *words, *way)
        assert "warning" not in self.macp("admin", "policy", "check", "-", stdin=policy)
        if allow_all:
            policy = policy.replace(
                "expiresAfterSeconds", "enforcement: observe\nexpiresAfterSeconds"
            )
        self.macp("admin", "policy", "publish", "-", stdin=policy)

    def get(self, path):
        request = urllib.request.Request(
            f"{self.url}/gate/v1{path}", headers={"authorization": "Bearer approver"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    def approve_next(self):
        """Waits for a pending decision, approves it, and gives its id."""
        [view] = eventually(lambda: self.get("/decisions?awaiting=me")["decisions"])
        decision_id = view["record"]["decisionId"]
        self.macp("approver", "decision", "approve", decision_id, "--digest", view["actionDigest"])
        return decision_id

    def verify(self, decision_id, folder):
        """Checks the evidence of a call that has succeeded."""
        outcome = eventually(lambda: self.get(f"/decisions/{decision_id}")["outcome"])
        assert outcome["outcome"] == "succeeded"
        keys = folder / "keys.json"
        keys.write_text(json.dumps(self.get("/keys")))
        evidence = self.macp("approver", "decision", "export", decision_id)
        said = self.macp("approver", "verify", "-", "--keys", str(keys), stdin=evidence)
        assert "is redeemed" in said and "approved by you" in said
