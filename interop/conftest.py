"""Starts the server binary that MACP_BINARY names on free ports, and a browser."""

import contextlib
import os
import re
import shutil
import subprocess
import threading
from dataclasses import dataclass

import pytest
from office import TOKENS, Office
from playwright.sync_api import expect, sync_playwright

PATIENCE_SECS = 30
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
expect.set_options(timeout=20_000)


@dataclass(frozen=True)
class Server:
    grpc_target: str
    http_url: str


@contextlib.contextmanager
def running_server(data_dir, variables):
    binary = os.environ.get("MACP_BINARY")
    if not binary:
        pytest.fail("set MACP_BINARY to the path of the `macp` binary", pytrace=False)
    environment = {
        "MACP_DATA_DIR": str(data_dir),
        "MACP_ALLOW_INSECURE": "1",
        "MACP_BIND_ADDR": "127.0.0.1:0",
        "MACP_HTTP_BIND_ADDR": "127.0.0.1:0",
        **variables,
    }
    log, addresses, settled = [], {}, threading.Event()

    def drain(stderr):
        """Reads to the end, since a full pipe would block the server."""
        for line in stderr:
            log.append(line)
            if found := re.search(r"(HTTP|gRPC) is listening on (\S+:\d+)", line):
                addresses[found[1]] = found[2]
                if found[1] == "gRPC":
                    settled.set()
        settled.set()

    command = [os.path.abspath(binary), "serve"]
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, encoding="utf-8", errors="replace"
    ) as process:
        reader = threading.Thread(target=drain, args=(process.stderr,), daemon=True)
        reader.start()
        try:
            settled.wait(PATIENCE_SECS)
            if "gRPC" not in addresses:
                pytest.fail(f"the server did not start:\n{''.join(log)}", pytrace=False)
            yield Server(addresses["gRPC"], f"http://{addresses['HTTP']}")
            process.terminate()
            assert process.wait(PATIENCE_SECS) == 0, "the server did not stop cleanly"
        finally:
            process.kill()
            reader.join()
            # pytest shows this beside a test that failed.
            print("".join(log))
    assert not any("panicked" in line for line in log), "the server panicked"


@pytest.fixture
def start_server(tmp_path_factory):
    """Gives `start_server(MACP_NAME="value", ...)`. Its servers stop when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda **variables: stack.enter_context(
            running_server(tmp_path_factory.mktemp("data"), variables)
        )


@pytest.fixture
def server(start_server):
    """A server without credentials, where a token names its sender."""
    return start_server()


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or pytest.fail("install chromium", pytrace=False)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def office(start_server):
    return Office(
        start_server(MACP_AUTH_TOKENS_JSON=TOKENS, MACP_MESSAGE_LIMIT_PER_MINUTE="100000").http_url
    )


@pytest.fixture
def new_page(chromium):
    """Gives pages, each in a browser of its own. A script's error or a CSP violation fails."""
    contexts, complaints = [], []

    def new_page(**options):
        contexts.append(chromium.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda it: "Security Policy" in it.text and complaints.append(it.text))
        return page

    yield new_page
    for context in contexts:
        context.close()
    assert complaints == []


@pytest.fixture
def sign_in(office, new_page):
    def sign_in(token, path="", **options):
        page = new_page(**options)
        page.goto(f"{office.url}/console{path}")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        page.wait_for_url(f"{office.url}/console{path}")
        return page

    return sign_in
