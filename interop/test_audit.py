"""The audit tree's notes and proofs, as Go's `golang.org/x/mod/sumdb` judges them."""

import itertools
import json
import os
import subprocess
import urllib.request

import pytest
from test_gate import POLICY, REFUND, TOKENS


def verdict(**claim):
    """Nothing if the verifier accepts the claim, and otherwise its complaint."""
    verifier = os.environ.get("MACP_TLOG_VERIFIER")
    if not verifier:
        pytest.fail("set MACP_TLOG_VERIFIER to the program built from interop/tlog", pytrace=False)
    run = subprocess.run(
        [verifier], input=json.dumps(claim), capture_output=True, encoding="utf-8", check=False
    )
    assert (run.returncode, run.stderr) == (1 if run.stdout else 0, "")
    return run.stdout.strip()


def test_go_accepts_every_note_and_proof_and_no_changed_one(start_server):
    server = start_server(MACP_AUTH_TOKENS_JSON=json.dumps(TOKENS))

    def gate(path, token="seller", body=None, content_type="application/json"):
        headers = {"authorization": f"Bearer {token}", "content-type": content_type}
        request = urllib.request.Request(f"{server.http_url}/gate/v1{path}", body, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.read().decode()

    key, notes, ids = gate("/checkpoint/key"), [gate("/checkpoint")], []
    gate("/policies", "admin", POLICY.read_bytes(), "application/yaml")
    for number in range(16):
        notes.append(gate("/checkpoint"))
        request = {
            "contractVersion": "aruntime.policy-approval.v1",
            "idempotencyKey": str(number),
            "action": REFUND,
        }
        view = json.loads(gate("/decisions", body=json.dumps(request).encode()))
        ids.append(view["record"]["decisionId"])
    assert [int(note.split("\n")[1]) for note in notes] == list(range(1, 18))

    for (m, earlier), (n, later) in itertools.combinations_with_replacement(enumerate(notes, 1), 2):
        proof = json.loads(gate(f"/checkpoint/proof?from={m}&to={n}"))
        assert verdict(key=key, checkpoint=later, earlier=earlier, **proof) == "", (m, n)
    for decision_id in reversed(ids):
        proofs = json.loads(gate(f"/decisions/{decision_id}/evidence?proofs=true"))["proofs"]
        assert len(proofs["records"]) == 2
        assert verdict(key=key, **proofs) == ""

    proofs["records"][0]["position"] = 2
    assert "invalid transparency proof" in verdict(key=key, **proofs)
    proof = json.loads(gate("/checkpoint/proof?from=5&to=17"))
    assert "invalid" in verdict(key=key, checkpoint=notes[16], earlier=notes[5], **proof)
    assert "invalid signature" in verdict(key=key, checkpoint=notes[2].replace("\n3\n", "\n4\n"))
