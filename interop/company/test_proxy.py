"""Two nodes behind nginx, under a path prefix and with TLS, and people from oidc-provider."""

import asyncio
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from office import AGENT
from peers import binary, eventually
from playwright.sync_api import expect
from signing import signed_in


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
