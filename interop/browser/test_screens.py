"""Phones, tablets, large text, and the demo's terminal."""

import itertools
import os
import pty
import re
import select
import subprocess

import pytest
from office import AGENT, RISK, page_of
from playwright.sync_api import expect

PHONE, TABLET = {"width": 375, "height": 812}, {"width": 768, "height": 1024}


def test_on_a_phone_approve_follows_the_action_on_the_first_screen(office, sign_in):
    page = sign_in("shift-lead", page_of(office.ask(5000)), viewport=PHONE)
    for shown in [page.get_by_role("button", name="Approve"), page.get_by_text("5000")]:
        expect(shown).to_be_in_viewport(ratio=1)


def test_tabs_stay_apart_with_large_text(office, sign_in):
    page = sign_in("shift-lead", viewport=PHONE)
    page.evaluate("document.documentElement.style.fontSize = '200%'")
    tabs = [tab.bounding_box() for tab in page.locator(".top nav a").all()]
    for one, other in itertools.pairwise(tabs):
        assert other["y"] > one["y"] or other["x"] >= one["x"] + one["width"] + 8
    assert max(tab["x"] + tab["width"] for tab in tabs) <= PHONE["width"]


@pytest.mark.parametrize("viewport", [TABLET, {"width": 1200, "height": 800}])
def test_every_lane_and_its_name_stay_in_view(office, sign_in, viewport):
    session = office.propose("One chair came broken", onlookers=1)
    for number in range(30):
        office.say(session, AGENT, "Proposal", proposal_id=f"q{number}", option="x")
    office.vote(session, RISK, "In the fourth lane")
    page = sign_in("shift-lead", f"/sessions/{session}", viewport=viewport)
    page.keyboard.press("End")
    expect(page.locator(".turn", has_text="In the fourth lane")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("columnheader", name=RISK)).to_be_in_viewport(ratio=1)


def test_the_demo_outlasts_an_early_enter_gives_the_reason_and_keeps_its_own_cookie(
    office, sign_in
):
    page, (terminal, inner) = sign_in("shift-lead"), pty.openpty()
    said = ""

    def until(pattern):
        nonlocal said
        while not (found := re.search(pattern, said)):
            assert select.select([terminal], [], [], 60)[0], said
            said += os.read(terminal, 4096).decode(errors="replace")
        return found

    command = [os.environ["MACP_BINARY"], "demo"]
    with subprocess.Popen(command, stdin=inner, stdout=inner, stderr=inner) as demo:
        try:
            link = until(r"(http://\S+#\S+)\s")[1]
            os.write(terminal, b"\n")
            until("Still waiting")
            page.goto(link)
            page.get_by_role("button", name="Sign in").click()
            page.get_by_label("Reason").fill("Too generous")
            page.get_by_role("button", name="Reject").click()
            until(r"The reason: Too generous[\s\S]*Enter ends the demo")
            page.get_by_role("link", name="Sessions").click()
            expect(page.locator(".row")).to_be_visible()
            os.write(terminal, b"\n")
            assert demo.wait(60) == 6
        finally:
            demo.kill()
    page.goto(f"{office.url}/console")
    expect(page.locator(".badge")).to_contain_text("shift-lead")
