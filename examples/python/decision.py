"""Three agents decide by majority, and the decision's signed receipt is verified.

pip install 'macp-sdk-python[receipts]'
macp serve --dev
python examples/python/decision.py [HOST:PORT]
"""

import sys

from macp_sdk import AuthConfig, DecisionSession, MacpClient, trusted_keys_from_jwks, verify_receipt

VOTES = {"alice": "approve", "bob": "approve", "carol": "reject"}


def main(target: str) -> None:
    # With --dev there is no TLS, and a token is simply the agent's name.
    alice = AuthConfig.for_dev_agent("alice")
    with MacpClient(target=target, allow_insecure=True, auth=alice, default_timeout=10) as client:
        session = DecisionSession(client, policy_version="policy.std.majority")
        session.start(intent="Ship release 2.0?", participants=list(VOTES), ttl_ms=60_000)
        session.propose("ship", "Ship release 2.0 today")
        for agent, vote in VOTES.items():
            session.vote("ship", vote, auth=AuthConfig.for_dev_agent(agent))
            print(f"{agent} votes to {vote}")

        # Without a majority, this raises MacpAckError with the policy's reasons.
        session.commit(action="release.approved", authority_scope="release", reason="Majority vote")

        # Whoever acts on the decision needs only the receipt and the server's public keys.
        receipt = client.get_decision_receipt(session.session_id).receipt
        keys = trusted_keys_from_jwks(client.get_receipt_keys())

    verdict = verify_receipt(receipt, keys)["verdict"]
    if verdict != "attested":
        sys.exit(f"the receipt cannot be trusted: {verdict}")
    print(f"{receipt['commitment']['action']}: the receipt is {verdict}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051")
