"""Pages state what is so."""

import csv
import datetime
import os
import re
import subprocess
import time
import urllib.error

import pytest
from office import AGENT, BILLING, POLICY, RISK, page_of, refund
from playwright.sync_api import expect

NOTES = """
policyId: notes
policyVersion: "1"
scope: {taskTypes: [tool-call], tenantRefs: [acme], toolRefs: [notes.write]}
parameters:
  a: {type: string}
  b: {type: string}
  c: {type: string}
  text: {type: string}
  total: {type: decimal}
inputs:
  size: {from: parameter, parameter: total, bands: [{name: any}]}
rules:
  - id: all
    when: "true"
    decision: approval-required
    reasonCodes: [writes]
    requiredApprovals: [{role: support-lead, count: 1, separationOfDuties: true}]
""" + POLICY[POLICY.index("expiresAfterSeconds") : POLICY.index("tests:")]


def note(text="x", total=1):
    parameters = {"a": "1", "b": "2", "c": "3", "text": text, "total": total}
    tool = {"taskType": "tool-call", "toolRef": "notes.write", "resource": "notes"}
    return {**tool, "tenantRef": "acme", "parameters": parameters}


def macp(office, *words, **options):
    variables = {"MACP_URL": office.url, "MACP_TOKEN": "shift-lead"}
    command = [os.environ["MACP_BINARY"], *words]
    return subprocess.check_output(command, env=variables, text=True, **options)


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd bdi")


def test_a_row_leads_with_what_the_policy_reads_and_numbers_read_as_amounts(office, sign_in):
    office.publish(NOTES)
    office.request(note(total=19000))
    page = sign_in("shift-lead")
    expect(page.locator(".gist > span").first).to_have_text("total 19000")
    for sent, shown in [("180.50", "180.50"), ("1e3", "1000")]:
        view = office.request(
            note(total=777), spell=lambda it, n=sent: it.replace(": 777", f": {n}")
        )
        page.goto(f"{office.url}/console{page_of(view)}")
        expect(fact(page, "total")).to_have_text(shown)


def test_lines_are_lines_and_only_what_deceives_raises_the_alarm(office, sign_in):
    office.publish(NOTES)
    plain = "Dear customer,\n\t180\u00a0EUR \u2764\ufe0f \U0001f469\u200d\U0001f4bb\nBye\n"
    view = office.request(note(plain))
    page = sign_in("shift-lead", page_of(view))
    assert fact(page, "text").text_content() == plain
    expect(page.locator("#action .notice")).to_have_count(0)
    shown = macp(office, "decision", "show", view["record"]["decisionId"])
    assert re.search(r"text +│ Dear customer,\n +│ \t180\u00a0EUR", shown) and "<U+" not in shown

    for action in [
        note("pay\u202e01"),
        note("a" + "\n" * 60 + "b"),
        {**note(), "resource": "a\nb"},
    ]:
        page.goto(f"{office.url}/console{page_of(office.request(action))}")
        expect(page.locator("#action .notice")).to_contain_text("cannot be seen")


def test_a_commitment_is_titled_by_what_the_gate_said(office, sign_in):
    session = office.start("decision", [AGENT, RISK])
    office.say(session, AGENT, "Proposal", proposal_id="p1", option="No subject")
    office.say(session, RISK, "Evaluation", proposal_id="p1", recommendation="BLOCK", confidence=0)
    office.vote(session, RISK, "Fine")
    for _ in range(2):
        assert office.commit(session)["error"]["code"] == "POLICY_DENIED"
    page = sign_in("shift-lead", f"/sessions/{session}")
    expect(page.locator(".turn", has_text="refused at the gate")).to_contain_text("subject")
    expect(fact(page, "confidence")).to_have_text("0")
    assert "Commitment refused at the gate" in macp(office, "session", "show", session)


def test_a_proposals_tally_shows_a_rejection_after_an_acceptance(office, sign_in):
    session = office.start("proposal", [AGENT, BILLING])
    office.say(session, AGENT, "Proposal", proposal_id="p", title="90 EUR")
    office.say(session, BILLING, "Accept", proposal_id="p")
    assert office.say(session, BILLING, "Reject", proposal_id="p", terminal=False)["ok"]
    page = sign_in("shift-lead", f"/sessions/{session}")
    expect(page.locator(".scores")).to_contain_text("1 for, 1 against")
    expect(fact(page, "terminal")).to_have_text("false")


def test_a_superseded_request_does_not_look_pending(office, sign_in):
    view = office.ask(100)
    office.publish(POLICY.replace('Version: "1"', 'Version: "2"'))
    page = sign_in("shift-lead", page_of(view))
    expect(page.locator("#seats")).to_contain_text("not filled")
    expect(page.locator("#ballot form")).to_have_count(0)
    page.goto(f"{office.url}/console/decisions?status=pending")
    expect(page.locator("#count")).to_have_text("0 decisions")
    page.goto(f"{office.url}/console/decisions?reason=Above+petty+amount")
    expect(page.locator("#count")).to_have_text("1 decision")
    assert ",superseded," in macp(office, "decision", "list", "--csv")


def test_an_override_and_what_it_overrode_each_tell_of_the_other(office, sign_in):
    view = office.ask(100)
    with pytest.raises(urllib.error.HTTPError):
        office.act("desk-owner", view, "approve")
    office.act("shift-lead", view, "reject", reason="No receipt")
    expires = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)
    words = {"reason": "Found it", "evidenceRefs": ["t:1"], "expiresUtc": expires.isoformat()}
    made = office.act("controller", view, "override", **words)
    page = sign_in("shift-lead", page_of(view))
    expect(page.locator("#head")).to_contain_text("someone else overrode that")
    expect(page.locator("main")).not_to_contain_text("final")
    refused = "desk-owner tried to approve it, and was refused: separation of duties"
    expect(page.locator("#history")).to_contain_text(refused)
    page.get_by_role("link", name="See the override").click()
    told = r"shift-lead had rejected it:\s+No receipt\s+controller permitted it anyway:\s+Found it"
    expect(page.locator("#overridden")).to_contain_text(re.compile(told))

    office.act(AGENT, made, "redeem", action=refund(100, "order:1042"), idempotencyKey="k")
    office.act(AGENT, made, "outcome", outcome="failed", detail="The bank said no")
    expect(page.locator("#head .state")).to_have_text("failed")
    page.goto(f"{office.url}/console/decisions")
    expect(page.locator(".row .state")).to_have_text(["failed", "overridden"])
    rows = csv.DictReader(macp(office, "decision", "list", "--csv").splitlines())
    ids = [it["record"]["decisionId"] for it in [view, made]]
    assert [(it["overrideOf"], it["overriddenIn"]) for it in rows] == [(ids[0], ""), ("", ids[1])]


def test_policies_show_their_retirement_and_compare_by_any_name(office, sign_in):
    office.publish(POLICY.replace('Version: "1"', 'Version: "two  spaces"'))
    time.sleep(1)
    retired = office.post("operator", "/gate/v1/policies/refunds/retire", {})
    assert retired["retired"]["utc"][:19] != retired["published"]["utc"][:19]
    page = sign_in("shift-lead", "/policies")
    expect(page.locator(".when")).to_contain_text(retired["retired"]["utc"][11:19])
    page.locator(".row").click()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("ins")).to_contain_text("two  spaces")


def test_messages_hold_no_backtick_and_no_raw_time(office, sign_in):
    office.publish(POLICY.replace('Version: "1"', 'Version: "2"').replace("1800", "1"))
    view = office.ask(31000)
    time.sleep(1.1)
    page = sign_in("controller", page_of(view))
    closed = r"closed at \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC\."
    expect(page.locator("#override")).to_contain_text(re.compile(closed))
    page.goto(f"{office.url}/console/decisions/none")
    expect(page.locator("main")).to_contain_text("no decision “none”")


@pytest.mark.parametrize("path", ["decision", "audit"])
def test_the_evidence_comes_with_its_keys_and_a_command_that_works(office, sign_in, tmp_path, path):
    view = office.ask(100)
    page = sign_in("shift-lead", page_of(view) if path == "decision" else "/audit")
    if path == "audit":
        expect(page.locator("#checkpoint")).to_contain_text(re.compile(r"holds \d+ records"))
        page.get_by_label("From").fill("2020-01-01")
        page.get_by_label("Before").fill("2200-01-01")
        evidence = page.get_by_role("button", name="Download")
    else:
        page.get_by_text("How to check it").click()
        evidence = page.get_by_role("link", name="with proofs")
    for link in [evidence, page.get_by_role("link", name="public keys")]:
        with page.expect_download() as download:
            link.click()
        download.value.save_as(tmp_path / download.value.suggested_filename)
    command = page.locator("pre", has_text="macp verify").inner_text().split()
    assert "Verified" in macp(office, *command[1:], cwd=tmp_path)


def test_a_gateway_call_and_a_halt_have_their_places(office, sign_in):
    office.publish(NOTES)
    call = {"action": note(), "definition": "sha256:" + "a" * 64}
    answer = office.post(AGENT, "/gate/v1/tool-calls", call)
    page = sign_in("shift-lead")
    page.get_by_role("link", name="through the MCP gateway").click()
    expect(page.locator("#call")).to_contain_text("does not pin this tool")
    assert answer["decisionId"] in page.url

    office.post("operator", "/gate/v1/halts", {"toolRef": "notes.write", "reason": "A leak"})
    expect(page.locator("#head")).to_contain_text("It cannot run for now")
    page.get_by_role("link", name="Inbox").click()
    page.get_by_role("link", name="See what is stopped").click()
    expect(page.locator("#halts")).to_contain_text("A leak")
