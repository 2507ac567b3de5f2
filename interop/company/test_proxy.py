"""Two nodes behind nginx, under a path prefix and with TLS, and people from oidc-provider."""

import asyncio
import json
import os
import re
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from office import AGENT, Office
from peers import ROOT, binary, command, eventually, free_port, node_program
from playwright.sync_api import expect
from services import new_database, nginx, provider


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
    with nginx(tmp_path, port, nodes), provider(provider_port, f"{url}/console"):
        yield SimpleNamespace(
            url=url,
            office=Office(nodes[0]),
            files=files,
            work=work,
            authority=tmp_path / "cert.pem",
        )


def signed_in(new_page, company, login, path=""):
    page = new_page(ignore_https_errors=True)
    # The provider's own pages ask for a font.
    page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
    page.goto(f"{company.url}/console{path}")
    page.get_by_role("link", name="Sign in with your organisation").click()
    page.get_by_placeholder("Enter any login").fill(login)
    page.get_by_placeholder("and password").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
    return page


def test_a_person_signs_in_sees_a_request_arrive_and_approves_it(company, new_page):
    page = signed_in(new_page, company, "lead.staff.support-leads")
    expect(page.locator(".badge")).to_contain_text("lead@acme.examplesupport-lead")
    expect(page.get_by_text("Nothing awaits you")).to_be_visible()
    assert all(
        cookie["secure"] for cookie in page.context.cookies(page.url) if "macp" in cookie["name"]
    )

    company.office.ask(180)
    # Sooner than a stream of ticks ends, which would also get it past a proxy's buffer.
    page.get_by_role("link", name="order:1042").click(timeout=15_000)
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#head .state")).to_have_text("approved")
    expect(page.locator("#history")).to_contain_text("lead@acme.example")

    stranger = signed_in(new_page, company, "contractor.support-leads")
    expect(stranger.get_by_text("lacks the value that this server requires")).to_be_visible()


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_a_held_call_streams_its_progress_until_it_is_approved(company, new_page, mode):
    words = [binary(), "policy", "draft", "files", "--tenant", "acme", "--"]
    words += [company.files["command"], *company.files["args"]]
    company.office.publish(subprocess.run(words, capture_output=True, text=True, check=True).stdout)
    page = signed_in(new_page, company, "lead.staff.support-leads")
    steps = []

    async def on_progress(step, total, message):
        steps.append(step)

    async def write():
        trust = ssl.create_default_context(cafile=company.authority)
        headers = {"authorization": f"Bearer {AGENT}"}
        async with httpx2.AsyncClient(
            headers=headers, verify=trust, timeout=60, trust_env=False
        ) as web:
            transport = streamable_http_client(f"{company.url}/mcp/files", http_client=web)
            async with Client(transport, mode=mode) as client:
                arguments = {"path": str(company.work / "note.txt"), "content": "Hello"}
                return await client.call_tool(
                    "write_file", arguments, progress_callback=on_progress
                )

    with ThreadPoolExecutor() as pool:
        call = pool.submit(asyncio.run, write())
        eventually(lambda: steps or call.done())
        assert not call.done(), call.result()
        page.locator("main a[href*='/decisions/']").first.click()
        page.get_by_role("button", name="Approve").click()
        assert not call.result(60).is_error
    assert (company.work / "note.txt").read_text() == "Hello"


def test_the_description_and_the_command_line_keep_the_prefix(company):
    trust = ssl.create_default_context(cafile=company.authority)
    described = httpx2.get(f"{company.url}/gate/v1/openapi.json", verify=trust, trust_env=False)
    assert described.json()["servers"] == [{"url": "/approvals/gate/v1"}]

    def exit_code(url, *flags):
        words = [binary(), "decision", "list", "--server", url, "--token", "auditor", *flags]
        return subprocess.run(words, env={}, capture_output=True).returncode

    trusting = ["--ca-cert", company.authority]
    assert exit_code(company.url, *trusting) == 0
    assert exit_code(company.url.removesuffix("/approvals"), *trusting) == 2
    assert exit_code(company.url.replace("https", "http")) == 2
    assert exit_code(company.url) == 2
