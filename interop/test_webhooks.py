"""A notification, checked by the Standard Webhooks project's own library."""

import json
import queue
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

POLICY = Path(__file__).parents[1] / "examples/policies/refund.yaml"
NEW, OLD, OTHER = (f"whsec_{letter * 32}" for letter in "abc")


def test_both_secrets_of_a_rotation_verify_a_notification(start_server, tmp_path):
    received = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.put((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{receiver.server_port}"
        hooks = tmp_path / "webhooks.json"
        hooks.write_text(
            json.dumps({"webhooks": [{"name": "a", "url": url, "secret": NEW, "old_secret": OLD}]})
        )
        server = start_server(MACP_WEBHOOKS_FILE=str(hooks))

        def post(path, kind, body):
            headers = {"authorization": "Bearer agent", "content-type": f"application/{kind}"}
            request = urllib.request.Request(f"{server.http_url}/gate/v1/{path}", body, headers)
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

        # The agent holds no role, so the policy abstains and opens a review.
        post("policies", "yaml", POLICY.read_bytes())
        parameters = {"amount": 1, "currency": "EUR", "iban": "XX00TEST"}
        action = {
            "taskType": "refund",
            "tenantRef": "acme",
            "toolRef": "payments.refund",
            "resource": "order:é",
            "parameters": parameters,
        }
        request = {
            "contractVersion": "aruntime.policy-approval.v1",
            "idempotencyKey": "k",
            "action": action,
        }
        post("decisions", "json", json.dumps(request).encode())
        body, headers = received.get(timeout=30)

    for secret in [NEW, OLD]:
        assert Webhook(secret).verify(body, headers)["type"] == "review.opened"
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER).verify(body, headers)
