"""The people and agents of the tests that open the console."""

import base64
import json
import urllib.request
import uuid
from pathlib import Path

POLICY = (Path(__file__).parents[1] / "examples/policies/refund.yaml").read_text()
AGENT, BILLING, RISK = "agent://support", "agent://billing", "agent://risk"
CAST = {
    "operator": {"can_manage_policies": True},
    AGENT: {"roles": ["support"], "acts_for": "desk-owner"},
    "agent://night": {"roles": ["support"], "acts_for": "night-owner"},
    BILLING: {},
    RISK: {},
    "desk-owner": {"roles": ["support-lead"]},
    "shift-lead": {"roles": ["support-lead"], "is_observer": True},
    "second-lead": {"roles": ["support-lead"]},
    "treasurer": {"roles": ["finance"]},
    "controller": {"roles": ["controller"]},
    "auditor": {"roles": ["auditor"]},
}
TOKENS = json.dumps([{"token": it, "sender": it, "tenants": ["acme"], **CAST[it]} for it in CAST])


class Office:
    """A server with the refund policy, and agents that call it over HTTP."""

    def __init__(self, url):
        self.url, self.modes = url, {}
        self.publish(POLICY)

    def post(self, sender, path, body, kind="application/json"):
        data = body if isinstance(body, str) else json.dumps(body)
        headers = {"authorization": f"Bearer {sender}", "content-type": kind}
        request = urllib.request.Request(self.url + path, data.encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    def publish(self, policy):
        self.post("operator", "/gate/v1/policies", policy, "application/yaml")

    def ask(self, amount, resource="order:1042", sender=AGENT):
        return self.request(refund(amount, resource), sender)

    def request(self, action, sender=AGENT, spell=lambda text: text, **more):
        """`spell` changes the JSON text before it is sent."""
        request = {"contractVersion": "aruntime.policy-approval.v1", "action": action, **more}
        request["idempotencyKey"] = str(uuid.uuid4())
        return self.post(sender, "/gate/v1/decisions", spell(json.dumps(request)))

    def act(self, sender, view, verb, **body):
        if verb in ["approve", "reject"]:
            body["actionDigest"] = view["actionDigest"]
        return self.post(sender, f"/gate/v1{page_of(view)}/{verb}", body)

    def start(self, mode, roster, **more):
        session = str(uuid.uuid4())
        versions = {"mode_version": "1.0.0", "configuration_version": "1"}
        self.modes[session] = f"macp.mode.{mode}.v1"
        start = {"participants": roster, "ttl_ms": 3_600_000, **versions, **more}
        assert self.say(session, AGENT, "SessionStart", **start)["ok"]
        return session

    def say(self, session, sender, kind, **payload):
        envelope = {
            "macp_version": "1.0",
            "mode": self.modes[session],
            "message_type": kind,
            "message_id": str(uuid.uuid4()),
            "session_id": session,
            "sender": sender,
            "timestamp": "1970-01-01T00:00:00Z",
            "payload": payload,
        }
        return self.post(sender, "/macp/v1/Send", {"envelope": envelope})["ack"]

    def propose(self, rationale, onlookers=0):
        roster = [AGENT, *(f"agent://onlooker-{it}" for it in range(onlookers)), BILLING, RISK]
        session = self.start("decision", roster, intent="Settle the complaint about order 977")
        subject = base64.b64encode(json.dumps(refund(240, "order:977")).encode()).decode()
        option = {"option": "Refund 240 EUR", "rationale": rationale, "supporting_data": subject}
        assert self.say(session, AGENT, "Proposal", proposal_id="p1", **option)["ok"]
        return session

    def vote(self, session, voter, reason):
        vote = {"proposal_id": "p1", "vote": "APPROVE", "reason": reason}
        assert self.say(session, voter, "Vote", **vote)["ok"]

    def commit(self, session):
        words = {"action": "decision.selected", "authority_scope": "refunds", "reason": "Agreed"}
        versions = {"mode_version": "1.0.0", "configuration_version": "1"}
        fields = {"commitment_id": "c1", "outcome_positive": True, **words, **versions}
        return self.say(session, AGENT, "Commitment", **fields)


def refund(amount, resource):
    return {
        "taskType": "refund",
        "tenantRef": "acme",
        "toolRef": "payments.refund",
        "resource": resource,
        "parameters": {"amount": amount, "currency": "EUR", "iban": "XX00TEST"},
    }


def page_of(view):
    return f"/decisions/{view['record']['decisionId']}"
