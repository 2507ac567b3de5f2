"""The console in a real Chromium. MACP_SCREENSHOTS names a folder for a picture of each page."""

import json
import os
import re
import subprocess

import pytest
from office import BILLING, POLICY, RISK, page_of
from playwright.sync_api import expect

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


def test_a_request_reaches_the_inbox_and_is_approved_by_keyboard(office, sign_in):
    page = sign_in("shift-lead")
    expect(page.get_by_text("Nothing awaits you")).to_be_visible()
    assert page.evaluate("document.cookie") == ""
    view = office.ask(5000)
    page.get_by_role("link", name="order:1042").press("Enter")
    page.get_by_label("Reason").fill("The parcel was lost")

    # Another approver's act shows by itself, and spares what has been typed.
    office.post(
        "treasurer", f"/gate/v1{page_of(view)}/approve", {"actionDigest": view["actionDigest"]}
    )
    expect(page.get_by_text("filled by treasurer")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#head .state")).to_have_text("approved")
    expect(page.locator("#history")).to_contain_text("The parcel was lost")


def test_a_new_policy_version_takes_the_offer_away(office, sign_in):
    page = sign_in("shift-lead", page_of(office.ask(100)))
    office.publish(POLICY.replace('Version: "1"', 'Version: "2"'))
    expect(page.locator("#head .state")).to_have_text("superseded")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)


def test_a_self_approval_is_explained_and_refused(office, sign_in):
    view = office.ask(100)
    page = sign_in("desk-owner", page_of(view))
    expect(page.get_by_text("You cannot approve this")).to_contain_text("had a hand")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)

    # The missing button is not the guard.
    page.get_by_text("Withdraw, or ask for a review").click()
    page.get_by_label("Why").fill("It is mine")
    page.get_by_role("button", name="Withdraw it").evaluate(
        """(button, digest) => {
            const field = document.createElement("input");
            button.form.append(Object.assign(field, {name: "digest", value: digest}));
            button.value = "approve";
            button.click();
        }""",
        view["actionDigest"],
    )
    expect(page.get_by_role("alert")).to_contain_text("separation-of-duties")
    expect(page.locator("#head .state")).to_have_text("pending")


def test_an_agents_markup_stays_text(office, sign_in):
    page = sign_in("shift-lead")
    view, session = office.ask(100, MARKUP + "\u202e"), office.propose(MARKUP + "\u202e")
    for path in [None, page_of(view), f"/sessions/{session}"]:
        if path:
            page.goto(f"{office.url}/console{path}")
        expect(page.locator("main")).to_contain_text(MARKUP + "<U+202E>")
        expect(page.locator("main img, main b")).to_have_count(0)


def test_a_session_is_followed_to_its_end(office, sign_in):
    session = office.propose("One chair came broken")
    page = sign_in("shift-lead", f"/sessions/{session}")
    page.evaluate("window.neverReloaded = true")
    office.vote(session, RISK, "No sign of fraud")
    expect(page.locator("tbody tr:last-child td").nth(2)).to_contain_text("No sign of fraud")
    expect(page.get_by_text("1 for, 0 against")).to_be_visible()

    assert office.commit(session)["error"]["code"] == "POLICY_DENIED"
    expect(page.get_by_text("Commitment held for approval")).to_be_visible()
    link = page.get_by_role("link", name="Its decision").get_attribute("href")
    approver = sign_in("shift-lead", link.removeprefix("/console"))
    approver.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Its decision is approved")).to_be_visible()
    assert office.commit(session)["ok"]
    expect(page.locator("#head .state")).to_have_text("resolved")
    assert page.evaluate("window.neverReloaded")

    with page.expect_download() as download:
        page.get_by_role("link", name="Download the evidence").click()
    assert json.loads(download.value.path().read_text())["about"] == session


@pytest.mark.parametrize("scene", [[], ["mcp"]])
def test_the_demo_leads_from_its_link_to_verified_evidence(new_page, scene):
    command = [os.environ["MACP_BINARY"], "demo", *scene]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            link = next(
                found[0] for it in demo.stdout if (found := re.search(r"http://\S+#\S+", it))
            )
            page = new_page()
            page.goto(link)
            page.get_by_role("button", name="Sign in").click()
            assert "token" not in page.url
            page.get_by_role("button", name="Approve").click()
            assert "Verified" in demo.stdout.read()
            assert demo.wait() == 0
        finally:
            demo.kill()


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (1200, "dark"), (375, "light")])
def test_every_page_fits_its_screen(office, sign_in, width, scheme):
    def look(page, name, path):
        page.goto(f"{office.url}/console{path}")
        expect(page.locator("h1")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        if folder := os.environ.get("MACP_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{width}-{scheme}.png", full_page=True)

    options = {"viewport": {"width": width, "height": 600}, "color_scheme": scheme}
    lead, controller = sign_in("shift-lead", **options), sign_in("controller", **options)
    for name in ["", "reviews", "decisions", "sessions"]:
        look(lead, f"empty-{name or 'inbox'}", f"/{name}")
    office.publish(
        POLICY.replace('Version: "1"', 'Version: "2"').replace("upTo: 1000", "upTo: 800")
    )
    large, denied = office.ask(4200), office.ask(31000, "order:88")
    office.post(
        "treasurer",
        f"/gate/v1{page_of(large)}/approve",
        {"actionDigest": large["actionDigest"], "reason": "Matches the invoice"},
    )
    hostile = office.ask(75, "order:" + "7" * 200 + "\u202e" + MARKUP)
    session = office.propose("One of the two chairs came broken")
    office.vote(session, BILLING, "The order was paid in full")
    office.vote(session, RISK, "No sign of fraud")
    office.commit(session)
    crowded = office.propose("The parcel never came", onlookers=7)
    office.vote(crowded, RISK, "The carrier confirms it")

    look(controller, "override", page_of(denied))
    controller.get_by_label("Reason").fill("Ordered by the court")
    controller.get_by_label("Evidence").fill("ticket:311")
    controller.get_by_role("button", name="Override").click()
    expect(controller.get_by_text("This is an override")).to_be_visible()
    look(sign_in("auditor", **options), "review", controller.url.split("/console")[1])
    for name, path in {
        "inbox": "",
        "reviews": "/reviews",
        "decisions": "/decisions",
        "decision": page_of(large),
        "hostile": page_of(hostile),
        "sessions": "/sessions",
        "session": f"/sessions/{session}",
        "crowded": f"/sessions/{crowded}",
        "policies": "/policies",
        "policy": "/policy?id=refunds",
        "halts": "/halts",
        "audit": "/audit",
        "missing": "/nowhere",
        "sign-in": "/sign-in",
    }.items():
        look(controller if name == "reviews" else lead, name, path)
