"""A live update changes nothing that the person is using."""

import pytest
from office import AGENT, page_of
from playwright.sync_api import expect


def sign_in_beside(page, office, token):
    tab = page.context.new_page()
    tab.goto(f"{office.url}/console/sign-in")
    tab.get_by_label("Token").fill(token)
    tab.keyboard.press("Enter")
    expect(tab.locator(".badge")).to_contain_text(token)
    return tab


def test_a_page_does_not_go_on_in_the_name_of_someone_who_signed_in_beside_it(office, sign_in):
    view = office.ask(5000)
    page = sign_in("shift-lead", page_of(view))
    page.get_by_label("Reason").fill("Meant as the lead")
    sign_in_beside(page, office, "treasurer")
    office.ask(100)
    expect(page.locator(".badge")).to_contain_text("treasurer")
    expect(page.get_by_label("Reason")).to_have_value("")


def test_without_an_update_such_a_form_is_refused(office, sign_in):
    page = sign_in("shift-lead", page_of(office.ask(5000)), java_script_enabled=False)
    page.get_by_label("Reason").fill("Meant as the lead")
    sign_in_beside(page, office, "treasurer")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("main")).to_contain_text("nothing was changed")
    expect(page.locator("main")).to_contain_text("Meant as the lead")
    page.get_by_role("link", name="Back to the page").click()
    expect(page.locator("#history")).not_to_contain_text("Approved")


def test_a_refused_form_keeps_its_text_through_updates(office, sign_in):
    view, evidence = office.ask(31000), "\n".join(f"ticket:{it}" for it in range(17))
    page = sign_in("controller", page_of(view))
    page.get_by_label("Reason").fill("Ordered by the court")
    page.get_by_label("Evidence").fill(evidence)
    page.get_by_label("Good for").select_option("900")
    page.get_by_role("button", name="Override").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was changed: the evidence")
    office.act("auditor", view, "review", reason="Why so much?")
    expect(page.locator("#history")).to_contain_text("Why so much?")
    expect(page.get_by_label("Reason")).to_have_value("Ordered by the court")
    expect(page.get_by_label("Evidence")).to_have_value(evidence)
    expect(page.get_by_label("Good for")).to_have_value("900")


@pytest.mark.parametrize("width", [1200, 375])
def test_rows_keep_their_places(office, sign_in, width):
    first, _ = (office.ask(100, f"order:{it}") for it in [1, 2])
    viewport = {"width": width, "height": 800}
    inbox, all_ = (sign_in("shift-lead", it, viewport=viewport) for it in ["", "/decisions"])
    rows = [page.get_by_role("link", name="order:2") for page in [inbox, all_]]
    before = [row.bounding_box() for row in rows]

    office.act("second-lead", first, "approve")
    office.ask(100, "order:3")
    expect(inbox.get_by_role("link", name="order:1")).to_contain_text("no longer awaits you")
    expect(inbox.get_by_role("link", name="order:3")).to_be_visible()
    expect(all_.get_by_role("link", name="order:1")).to_contain_text("approved")
    expect(all_.get_by_role("button", name="Show 1 new")).to_be_in_viewport()
    assert [row.bounding_box() for row in rows] == before

    all_.get_by_role("button", name="Show 1 new").click()
    expect(all_.locator(".row").first).to_contain_text("order:3")


def test_a_long_session_stays_under_its_reader_and_says_what_is_new(office, sign_in):
    session = office.propose("The first")

    def say(number):
        assert office.say(session, AGENT, "Proposal", proposal_id=f"q{number}", option="x")["ok"]

    for number in range(110):
        say(number)
    page = sign_in("shift-lead", f"/sessions/{session}")
    read = page.locator("#turn-40")
    read.evaluate("row => row.scrollIntoView({block: 'center'})")
    before = read.bounding_box()
    for number in range(110, 115):
        say(number)
    expect(page.locator("#turns")).to_contain_text("q114")
    assert read.bounding_box() == before
    page.get_by_role("button", name="New messages below").click()
    expect(page.locator("#turns").get_by_text("q110")).to_be_in_viewport()
    expect(page.get_by_role("button", name="New messages below")).to_be_hidden()


def test_the_notice_that_the_server_is_away_is_in_view(office, sign_in):
    for _ in range(30):
        office.ask(100)
    page = sign_in("shift-lead")
    page.locator(".row").last.scroll_into_view_if_needed()
    page.route("**/console", lambda route: route.abort())
    office.ask(100)
    expect(page.get_by_text("the server cannot be reached")).to_be_in_viewport()
    page.unroute("**/console")
    office.ask(100)
    expect(page.get_by_text("the server cannot be reached")).to_be_hidden()


def test_a_halt_that_is_lifted_keeps_its_place(office, sign_in):
    for tool in "abc":
        office.post("operator", "/gate/v1/halts", {"toolRef": tool, "reason": "A leak"})
    page, stale = (sign_in("operator", "/halts", java_script_enabled=it) for it in [True, False])
    buttons = page.get_by_role("button", name="Lift the halt").all()
    before, first = [it.bounding_box() for it in buttons], buttons[0].get_attribute("value")
    office.post("operator", f"/gate/v1/halts/{first}/lift", {"reason": "Mended"})
    expect(page.locator(".gone")).to_contain_text("It has been lifted")
    expect(buttons[0]).to_be_disabled()
    assert [it.bounding_box() for it in buttons] == before

    stale.get_by_label("Why it can be lifted").first.fill("A false alarm")
    stale.get_by_role("button", name="Lift the halt").first.click()
    expect(stale.get_by_role("alert")).to_contain_text("had been lifted already")
    expect(stale.locator(".unsent")).to_contain_text("A false alarm")


def test_withdraw_never_takes_the_place_of_another_button(office, sign_in):
    view = office.ask(100)
    page = sign_in("shift-lead", page_of(view), viewport={"width": 375, "height": 2000})
    page.get_by_text("Withdraw, or ask for a review").click()
    withdraw = page.get_by_role("button", name="Withdraw it")
    before = withdraw.bounding_box()["x"]
    office.act("auditor", view, "review", reason="Why?")
    expect(page.get_by_role("button", name="Open a review")).to_be_disabled()
    assert withdraw.bounding_box()["x"] == before


def test_text_outlives_a_form_that_no_longer_applies(office, sign_in):
    view = office.ask(100)
    page = sign_in("shift-lead", page_of(view))
    page.get_by_label("Reason").fill("<b>No receipt</b>")
    office.act("second-lead", view, "approve")
    expect(page.locator(".unsent")).to_contain_text("<b>No receipt</b>")


def test_no_row_takes_the_place_of_the_next_page(office, sign_in):
    first, *_ = [office.ask(100) for _ in range(52)]
    page = sign_in("shift-lead")
    before = page.get_by_role("link", name="Next").bounding_box()
    office.act("second-lead", first, "approve")
    expect(page.locator(".gone")).to_have_count(1)
    assert page.get_by_role("link", name="Next").bounding_box() == before
