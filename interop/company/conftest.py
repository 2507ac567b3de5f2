import json
import os
from types import SimpleNamespace

import pytest
from office import TOKENS, Office
from peers import ROOT, command, free_port, node_program
from services import new_database, nginx, provider


@pytest.fixture
def start_nodes(start_server, tmp_path):
    """Gives `start_nodes(database_url, MACP_NAME="value", ...)`, which gives two nodes' URLs."""

    def start_nodes(url, **more):
        shared = {"MACP_KEYS_DIR": str(tmp_path / "keys"), "MACP_AUTH_TOKENS_JSON": TOKENS, **more}
        return [start_server(MACP_DATABASE_URL=url, **shared).http_url for _ in range(2)]

    return start_nodes


@pytest.fixture
def company(start_nodes, tmp_path):
    port, provider_port = free_port(), free_port()
    url, issuer = f"https://127.0.0.1:{port}/approvals", f"http://127.0.0.1:{provider_port}"
    claims = (ROOT / "examples/claims.json").read_text().replace("https://id.example.com", issuer)
    (tmp_path / "claims.json").write_text(claims)
    (work := tmp_path / "work").mkdir()
    files = command(node_program("mcp-server-filesystem"), work)
    (tmp_path / "mcp.json").write_text(
        json.dumps({"tenant": "acme", "mcpServers": {"files": files}})
    )
    settings = {
        "MACP_ALLOW_INSECURE": "0",
        "MACP_BEHIND_TLS_PROXY": "1",
        "MACP_HTTP_PUBLIC_URL": url,
        "MACP_OIDC_ISSUER": issuer,
        "MACP_OIDC_CLIENT_ID": "macp",
        "MACP_OIDC_CLIENT_SECRET": "hush",
        "MACP_OIDC_SCOPES": "email,groups",
        "MACP_AUTH_CLAIMS_FILE": str(tmp_path / "claims.json"),
        "MACP_MCP_FILE": str(tmp_path / "mcp.json"),
        "PATH": os.environ["PATH"],
    }
    nodes = start_nodes(new_database(), **settings)
    with nginx(tmp_path, port, nodes), provider(provider_port, f"{url}/console") as process:
        yield SimpleNamespace(
            url=url,
            provider=process,
            office=Office(nodes[0]),
            files=files,
            work=work,
            authority=tmp_path / "cert.pem",
        )
