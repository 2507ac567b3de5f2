"""Starts the server binary that MACP_BINARY names, on ports that the system picks."""

import contextlib
import os
import re
import subprocess
import threading
from dataclasses import dataclass

import pytest

PATIENCE_SECS = 30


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
