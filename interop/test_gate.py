"""The gate, as the unmodified Python SDK meets it: only as a refused Commitment."""

import json
import urllib.request
from pathlib import Path

import macp_sdk as sdk
import pytest

POLICY = Path(__file__).parents[1] / "examples/policies/refund.yaml"
TOKENS = [
    {"token": "admin", "sender": "admin", "can_manage_policies": True},
    {"token": "seller", "sender": "seller", "roles": ["support"], "tenants": ["acme"]},
    {"token": "buyer", "sender": "buyer"},
    {"token": "lead", "sender": "lead", "roles": ["support-lead"], "tenants": ["acme"]},
]
REFUND = {
    "taskType": "refund",
    "tenantRef": "acme",
    "toolRef": "payments.refund",
    "resource": "order:1",
    "parameters": {"amount": 180, "currency": "EUR", "iban": "XX00TEST"},
}


def test_a_refund_is_committed_only_as_it_was_approved(start_server):
    server = start_server(MACP_AUTH_TOKENS_JSON=json.dumps(TOKENS))

    def gate(token, path, body=None, content_type="application/json"):
        headers = {"authorization": f"Bearer {token}", "content-type": content_type}
        request = urllib.request.Request(f"{server.http_url}/gate/v1{path}", body, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    gate("admin", "/policies", POLICY.read_bytes(), "application/yaml")
    seller, buyer = (
        sdk.AuthConfig.for_bearer(name, expected_sender=name) for name in ["seller", "buyer"]
    )
    with sdk.MacpClient(target=server.grpc_target, allow_insecure=True, auth=seller) as client:
        session = sdk.ProposalSession(client)
        session.start(intent="settle", participants=["seller", "buyer"], ttl_ms=600_000)
        session.propose("p1", "refund 180", details=json.dumps(REFUND).encode())
        session.accept("p1")
        session.accept("p1", auth=buyer)

        def commit(reason):
            return session.commit(
                action="refund.accepted", authority_scope="refunds", reason=reason
            )

        def refused(reason):
            with pytest.raises(sdk.MacpAckError) as error:
                commit(reason)
            assert error.value.failure.code == "POLICY_DENIED"
            assert "support-lead" in error.value.reasons[0]

        refused("refund 180")
        [view] = gate("lead", "/decisions?awaiting=me")["decisions"]
        decision_id = view["record"]["decisionId"]
        ballot = json.dumps({"actionDigest": view["actionDigest"]}).encode()
        gate("lead", f"/decisions/{decision_id}/approve", ballot)
        refused("refund 18000")
        assert commit("refund 180").ok

    redeemed = gate("seller", f"/decisions?session={session.session_id}&status=redeemed")
    assert [it["record"]["decisionId"] for it in redeemed["decisions"]] == [decision_id]
    assert redeemed["decisions"][0]["action"]["parameters"]["amount"] == 180
