"""Signing in and out through oidc-provider, behind nginx and across two nodes."""

import re

from office import page_of
from playwright.sync_api import expect
from signing import browser, log_in, set_out, signed_in

LEAD = "lead.staff.support-leads"


def test_after_a_sign_out_the_provider_asks_who_is_there(company, new_page):
    page = signed_in(new_page, company, LEAD)
    expect(page.locator(".badge")).to_contain_text("lead@acme.example")
    # Until then, its session spares the person a login.
    page.context.clear_cookies(name=re.compile("macp"))
    set_out(page, f"{company.url}/console")
    page.get_by_role("button", name="Sign out").click()

    page.get_by_role("link", name="Sign in with your organisation").click()
    expect(page.get_by_placeholder("Enter any login")).to_be_visible()
    log_in(page, LEAD)
    expect(page.locator(".badge")).to_contain_text("lead@acme.example")


def test_two_tabs_each_reach_their_page_and_one_sign_out_ends_both(company, new_page):
    path = page_of(company.office.ask(180))
    one = browser(new_page)
    other, cookies = one.context.new_page(), []
    set_out(one, f"{company.url}/console{path.replace(':', '%3A')}")
    set_out(other, f"{company.url}/console/reviews")
    for tab, heading in [(one, "order:1042"), (other, "Reviews")]:
        log_in(tab, LEAD)
        expect(tab.locator("h1")).to_contain_text(heading)
        cookies += [it for it in tab.context.cookies() if it["name"] == "macp_sign_in"]
    one.get_by_role("button", name="Approve").wait_for()

    other.get_by_role("button", name="Sign out").click()
    expect(one.locator("h1")).to_have_text("Sign in")
    assert len({cookie["value"] for cookie in cookies}) == 2
    for cookie in cookies:
        one.context.add_cookies([cookie])
        one.goto(f"{company.url}/console")
        expect(one.locator("h1")).to_have_text("Sign in")


def test_starting_again_keeps_the_page_and_an_outage_is_no_refusal(company, new_page):
    page = browser(new_page)
    set_out(page, f"{company.url}/console/reviews")
    page.get_by_role("link", name="Cancel").click()
    expect(page.locator("main")).to_contain_text("End-User aborted interaction")
    page.get_by_role("link", name="Start again").click()
    page.get_by_role("link", name="Sign in with your organisation").click()
    log_in(page, LEAD)
    expect(page.locator("h1")).to_have_text("Reviews")

    page, asked = browser(new_page), []
    page.on("request", lambda request: asked.append(request.url))
    set_out(page, f"{company.url}/console")
    page.get_by_placeholder("Enter any login").wait_for()
    company.provider.kill()
    [state] = re.findall(r"state=[^&\s]+", " ".join(asked))
    page.goto(f"{company.url}/console/oidc/callback?code=any&{state}")
    expect(page.locator("h1")).to_have_text("Try again shortly")
