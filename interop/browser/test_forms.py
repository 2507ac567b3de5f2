"""A form says what really happened."""

import time

import pytest
from office import page_of
from playwright.sync_api import expect

CASES = {
    "Reject": ("shift-lead", 100, {"Reason": "No"}, "rejected"),
    "Withdraw it": ("desk-owner", 100, {"Why": "A slip"}, "cancelled"),
    "Override": ("controller", 31000, {"Reason": "Court", "Evidence": "ticket:1"}, "allowed"),
}


def filled_in(office, sign_in, button, **options):
    person, amount, fields, _ = CASES[button]
    page = sign_in(person, page_of(office.ask(amount)), **options)
    if "Why" in fields:
        page.get_by_text("Withdraw, or ask for a review").click()
    for label, text in fields.items():
        page.get_by_label(label).fill(text)
    return page


@pytest.mark.parametrize("has_script", [True, False])
@pytest.mark.parametrize("button", CASES)
def test_a_double_click_shows_the_result(office, sign_in, button, has_script):
    page = filled_in(office, sign_in, button, java_script_enabled=has_script)
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    slow = {"offline": False, "latency": 300, "downloadThroughput": -1, "uploadThroughput": -1}
    network.send("Network.emulateNetworkConditions", slow)
    target = page.get_by_role("button", name=button)
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + 9, box["y"] + 9)
        time.sleep(0.15)
    expect(page.locator("#head .state")).to_have_text(CASES[button][3])
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator("#history")).not_to_contain_text("refused")


@pytest.mark.parametrize("found_by", ["the form", "an update"])
def test_a_lapsed_sign_in_is_told_and_loses_no_text(office, sign_in, found_by):
    page = filled_in(office, sign_in, "Override")
    page.context.clear_cookies(name="macp_sign_in")
    if found_by == "the form":
        page.get_by_role("button", name="Override").click()
        expect(page.get_by_role("alert")).to_contain_text("had ended, so nothing was changed")
        expect(page.locator(".unsent")).to_contain_text("ticket:1")
    else:
        office.ask(31000)
    expect(page.get_by_text("What you typed will be back")).to_be_visible()
    page.get_by_label("Token").fill("controller")
    page.keyboard.press("Enter")
    expect(page.get_by_text("has not been sent")).to_be_visible()
    expect(page.get_by_label("Evidence")).to_have_value("ticket:1")
    page.get_by_role("button", name="Override").click()
    expect(page.locator("#overridden")).to_contain_text("Court")


def test_the_first_of_two_approvals_is_recorded_and_its_seat_asks_nobody_else(office, sign_in):
    view = office.ask(5000)
    page = sign_in("shift-lead", page_of(view))
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#ballot")).to_contain_text("Recorded; waiting for finance")
    expect(page.get_by_text("You cannot approve")).to_have_count(0)

    other = sign_in("second-lead")
    expect(other.get_by_text("Nothing awaits you")).to_be_visible()
    other.goto(f"{office.url}/console{page_of(view)}")
    expect(other.locator("#ballot")).to_contain_text("is filled; waiting for finance")
    expect(other.locator("#ballot button")).to_have_text(["Reject"])


def test_a_stale_form_touches_no_other_review(office, sign_in):
    view = office.ask(31000)
    asker = sign_in("controller", page_of(view), java_script_enabled=False)
    office.act("desk-owner", view, "review", reason="The first")
    asker.get_by_text("Ask for a review").click()
    asker.get_by_label("Why").fill("Mine matters too")
    asker.get_by_role("button", name="Open a review").click()
    expect(asker.get_by_role("alert")).to_contain_text("another review was opened")
    expect(asker.locator(".unsent")).to_contain_text("Mine matters too")

    closers = [sign_in("auditor", page_of(view), java_script_enabled=it) for it in [False, True]]
    for closer in closers:
        closer.get_by_label("Finding").fill("About the first")
    office.act("auditor", view, "review/close", finding="Fine")
    office.act("desk-owner", view, "review", reason="The second")
    closers[0].get_by_role("button", name="Close the review").click()
    expect(closers[0].get_by_role("alert")).to_contain_text("another review was opened")
    for closer in closers:
        expect(closer.locator("#history")).to_contain_text("The second")
        expect(closer.locator("#history")).to_contain_text("The review is due")
        expect(closer.get_by_label("Finding")).to_have_value("")


@pytest.mark.parametrize(("evidence", "seconds"), [("ticket:2", "1800"), ("ticket:1", "300")])
def test_a_second_override_that_differs_is_no_success(office, sign_in, evidence, seconds):
    view = office.ask(31000)
    pages = [sign_in("controller", page_of(view), java_script_enabled=False) for _ in range(2)]
    for page, words in zip(pages, [("ticket:1", "1800"), (evidence, seconds)], strict=True):
        page.get_by_label("Reason").fill("Court")
        page.get_by_label("Evidence").fill(words[0])
        page.get_by_label("Good for").select_option(words[1])
        page.get_by_role("button", name="Override").click()
        page.wait_for_load_state()
    expect(pages[0].locator("#overridden")).to_contain_text("Court")
    expect(pages[1].get_by_role("alert")).to_contain_text("Nothing was changed")
