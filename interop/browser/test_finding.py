"""Searching, counting, paging and exporting."""

import csv

import pytest
from office import AGENT, BILLING, POLICY, page_of
from playwright.sync_api import expect


def search(page, **fields):
    if not page.get_by_role("button", name="Search").is_visible():
        page.locator("summary", has_text="Search").click()
    for name, value in fields.items():
        page.locator(f"[role=search] [name={name}]").fill(value)
    page.get_by_role("button", name="Search").click()


def resources(page):
    return page.locator(".row strong bdi:last-child").all_inner_texts()


def every_page(page):
    """Goes to the last page and back, and gives all rows."""
    pages = [resources(page)]
    while page.get_by_role("link", name="Next").count():
        page.get_by_role("link", name="Next").click()
        page.wait_for_load_state()
        pages.append(resources(page))
    for earlier in reversed(pages[:-1]):
        page.get_by_role("link", name="Previous").click()
        page.wait_for_load_state()
        assert resources(page) == earlier
    expect(page.get_by_role("link", name="Previous")).to_have_count(0)
    return [row for rows in pages for row in rows]


def exported(page):
    with page.expect_download() as download:
        page.get_by_role("link", name="Export as CSV").click()
    with download.value.path().open() as file:
        return [row["resource"] for row in csv.DictReader(file)]


def test_one_agents_denials_are_found_among_all_the_rest(office, sign_in):
    for number in range(201):
        sender = "agent://night" if number % 2 else AGENT
        office.ask(31000 if number % 8 < 2 else 5, f"order:{number}", sender)
    page = sign_in("shift-lead", "/decisions")
    expect(page.locator("#count")).to_have_text("201 decisions")
    assert every_page(page) == [f"order:{it}" for it in range(200, -1, -1)]
    page.get_by_role("link", name="denied", exact=True).click()
    search(page, requester=AGENT, **{"from": "2020-01-01T00:00", "to": "2200-01-01T00:00"})
    expect(page.locator("#count")).to_have_text("26 decisions")
    assert resources(page) == exported(page) == [f"order:{it}" for it in range(200, -1, -8)]

    search(page, to="2019-01-01T00:00")
    expect(page.get_by_role("alert")).to_contain_text("must not be after")
    expect(page.locator("[name=requester]")).to_have_value(AGENT)


@pytest.mark.parametrize("path", ["", "/reviews", "/decisions"])
def test_each_list_has_the_same_search(office, sign_in, path):
    wanted, other = office.ask(5000, "order:1", "agent://night"), office.ask(100, "order:2")
    office.act("treasurer", wanted, "approve")
    for view in [wanted, other]:
        office.act("auditor", view, "review", reason="Odd")
    page, id_ = sign_in("shift-lead", path), wanted["record"]["decisionId"]
    for name, value, expected in [
        ("requester", "agent://night", ["order:1"]),
        ("person", "desk-owner", ["order:2"]),
        ("approver", "treasurer", ["order:1"]),
        ("resource", "order:2", ["order:2"]),
        ("reason", "large-amount", ["order:1"]),
        ("tool", "payments.refund", ["order:1", "order:2"]),
        ("policy", "other", []),
        ("id", id_, ["order:1"]),
        ("id", id_.removeprefix("decision:"), ["order:1"]),
        ("id", "nonsense", []),
    ]:
        page.goto(f"{office.url}/console{path}")
        search(page, **{name: value})
        expect(page.locator("#count")).to_contain_text(f"{len(expected)} decision")
        assert sorted(resources(page)) == sorted(exported(page)) == expected, name


def test_no_queue_hides_its_rest_and_the_most_overdue_review_is_first(office, sign_in):
    office.publish(POLICY.replace('Version: "1"', 'Version: "2"').replace("172800", "1"))
    views = [office.ask(100, f"order:{it}") for it in range(121)]
    order = [*range(60, 121), *range(60)]
    for number in order:
        office.act("auditor", views[number], "review", reason="Odd")
    page = sign_in("shift-lead")
    expect(page.locator("#count")).to_have_text("121 decisions")
    assert every_page(page) == [f"order:{it}" for it in range(121)]

    page.get_by_role("link", name="Reviews").click()
    expect(page.locator(".row").first).to_contain_text("overdue by")
    found = every_page(page)
    # Reviews that were opened in one millisecond are due together.
    assert found[0] == "order:60" and set(found[:50]) < {f"order:{it}" for it in order[:61]}
    assert len(set(found)) == 121

    office.act("auditor", views[7], "review/close", finding="Fine")
    page.get_by_role("link", name="closed", exact=True).click()
    expect(page.locator(".row")).to_have_attribute("href", f"/console{page_of(views[7])}")


def test_sessions_are_found_by_mode_id_and_person_and_show_their_intent(office, sign_in):
    complaint = office.propose("One chair came broken")
    haggle = office.start("proposal", [AGENT, "agent://night", BILLING], intent="Agree on a price")
    assert office.say(haggle, "agent://night", "Proposal", proposal_id="p", title="90")["ok"]
    page = sign_in("shift-lead", "/sessions")
    for fields, intents in [
        ({"mode": "Decision"}, ["Settle the complaint about order 977"]),
        ({"id": haggle}, ["Agree on a price"]),
        ({"person": "night-owner"}, ["Agree on a price"]),
        ({"person": "desk-owner"}, ["Agree on a price", "Settle the complaint about order 977"]),
    ]:
        page.goto(f"{office.url}/console/sessions")
        search(page, **fields)
        expect(page.locator(".row strong")).to_have_text(intents)
    search(page, mode="Auction")
    expect(page.get_by_role("alert")).to_contain_text("a mode is one of")

    outsider = sign_in("treasurer", f"/sessions?id={complaint}")
    expect(outsider.get_by_text("No session matches")).to_be_visible()
    assert outsider.goto(f"{office.url}/console/sessions/{complaint}").status == 404
