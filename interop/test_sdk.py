"""The unmodified Python SDK, through its public API, against the server binary."""

import json
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import grpc
import macp_sdk as sdk
import pytest
from macp.v1.core_pb2 import ModeDescriptor, SignalPayload
from macp.v1.envelope_pb2 import SessionState
from macp_sdk.agent import Participant

# It only keeps a broken server from hanging the run.
TIMEOUT = 30
AGENTS = ["alice", "bob", "carol"]
ALICE, BOB, CAROL = map(sdk.AuthConfig.for_dev_agent, AGENTS)
MAJORITY = "policy.std.majority"


def connect(server, auth):
    return sdk.MacpClient(
        target=server.grpc_target, allow_insecure=True, auth=auth, default_timeout=TIMEOUT
    )


@pytest.fixture
def client(server):
    with connect(server, ALICE) as client:
        yield client


def start(client, kind=sdk.DecisionSession, ttl_ms=600_000, **options):
    session = kind(client, **options)
    session.start(intent="ship it", participants=AGENTS, ttl_ms=ttl_ms)
    return session


def commit(session):
    return session.commit(action="release.approved", authority_scope="release", reason="agreed")


def state_name(state):
    return SessionState.Name(state).removeprefix("SESSION_STATE_")


def state_of(session):
    return state_name(session.metadata().metadata.state)


def decide(session):
    session.propose("p1", "ship")
    session.vote("p1", "approve")
    session.vote("p1", "approve", auth=BOB)
    session.vote("p1", "reject", auth=CAROL)
    return ["alice Proposal", "alice Vote", "bob Vote", "carol Vote"]


def negotiate(session):
    session.propose("p1", "Friday")
    session.counter_propose("p2", "p1", "Monday", auth=BOB)
    for agent in (ALICE, BOB, CAROL):
        session.accept("p2", auth=agent)
    return ["alice Proposal", "bob CounterProposal", "alice Accept", "bob Accept", "carol Accept"]


def delegate(session):
    session.request_task("t1", "build", instructions="make all", requested_assignee="bob")
    session.accept_task("t1", auth=BOB)
    session.update_task("t1", status="running", progress=0.5, auth=BOB)
    session.complete_task("t1", output=b"built", auth=BOB)
    return ["alice TaskRequest", "bob TaskAccept", "bob TaskUpdate", "bob TaskComplete"]


def hand_off(session):
    session.offer("h1", "bob", scope="on call")
    session.add_context("h1", context=b"runbook")
    session.accept_handoff("h1", auth=BOB)
    return ["alice HandoffOffer", "alice HandoffContext", "bob HandoffAccept"]


def gather_approvals(session):
    session.request_approval("r1", "deploy", summary="2.0", required_approvals=2)
    session.approve("r1", auth=BOB)
    session.approve("r1", auth=CAROL)
    return ["alice ApprovalRequest", "bob Approve", "carol Approve"]


@pytest.mark.parametrize(
    ("kind", "play"),
    [
        (sdk.DecisionSession, decide),
        (sdk.ProposalSession, negotiate),
        (sdk.TaskSession, delegate),
        (sdk.HandoffSession, hand_off),
        (sdk.QuorumSession, gather_approvals),
    ],
)
def test_a_standard_mode_reaches_a_commitment(client, kind, play):
    session = start(client, kind)
    sent = play(session)
    assert state_name(commit(session).session_state) == "RESOLVED"

    with closing(session.open_stream(auth=CAROL)) as stream:
        stream.send_subscribe(session.session_id)
    history = [f"{it.sender} {it.message_type}" for it in stream.responses(TIMEOUT)]
    assert history == ["alice SessionStart", *sent, "alice Commitment"]
    assert client.get_decision_receipt(session.session_id).receipt["mode"] == kind.MODE


def test_a_policy_denies_with_reasons_and_then_accepts(client):
    session = start(client, policy_version=MAJORITY)
    session.propose("p1", "ship")
    session.vote("p1", "reject", auth=CAROL)
    with pytest.raises(sdk.MacpAckError) as denied:
        commit(session)
    assert denied.value.failure.code == sdk.POLICY_DENIED
    assert [it.code for it in denied.value.denials] == ["threshold_not_met"]
    assert denied.value.reasons == [it.message for it in denied.value.denials]
    assert state_of(session) == "OPEN"

    session.vote("p1", "approve")
    session.vote("p1", "approve", auth=BOB)
    assert state_name(commit(session).session_state) == "RESOLVED"


def test_a_resumed_subscription_has_no_gap_or_repeat(client):
    session = start(client)
    acks = [session.propose("p1", "ship")]
    first = session.open_stream(auth=BOB)
    first.send_subscribe(session.session_id)
    seen = [first.read(TIMEOUT), first.read(TIMEOUT)]
    first.cancel()

    acks += [session.vote("p1", "approve"), session.vote("p1", "approve", auth=BOB)]
    with closing(session.open_stream(auth=BOB)) as second:
        second.send_subscribe(session.session_id, after_sequence=len(seen))
        seen += [second.read(TIMEOUT), second.read(TIMEOUT)]
        acks += [session.vote("p1", "approve", auth=CAROL), commit(session)]
    seen += second.responses(TIMEOUT)
    assert seen[0].message_type == "SessionStart"
    assert [it.message_id for it in seen[1:]] == [it.message_id for it in acks]


def test_what_if_replay_finds_where_a_stricter_policy_differs(client):
    session = start(client, policy_version=MAJORITY)
    decide(session)
    commitment = commit(session)
    strict = sdk.build_decision_policy(
        "policy.strict", "all agree", voting=sdk.VotingRules(algorithm="unanimous")
    )
    report = client.what_if_replay(session.session_id, strict)
    assert (report.recorded_policy_id, report.candidate_policy_id) == (MAJORITY, "policy.strict")
    assert state_name(report.recorded.state) == "RESOLVED"
    assert state_name(report.candidate.state) == "OPEN"
    assert (report.first_divergence, len(report.entries)) == (5, 6)
    [denial] = report.denials
    assert denial.message_id == commitment.message_id
    codes = [it.code for it in sdk.parse_error_details(denial.details).denials]
    assert codes == ["threshold_not_met"]
    assert state_of(session) == "RESOLVED"


def test_a_receipt_verifies_unless_it_is_tampered_with(client):
    session = start(client)
    decide(session)
    with pytest.raises(sdk.MacpTransportError) as early:
        client.get_decision_receipt(session.session_id)
    assert early.value.macp_code == sdk.RECEIPT_UNAVAILABLE
    commit(session)

    receipt = client.get_decision_receipt(session.session_id).receipt
    assert receipt["session_id"] == session.session_id
    assert receipt["commitment"]["action"] == "release.approved"
    keys = sdk.trusted_keys_from_jwks(client.get_receipt_keys())

    def verify(**changes):
        outcome = sdk.verify_receipt(receipt | changes, keys)
        return outcome["integrity"], outcome["attestations"], outcome["verdict"]

    assert verify() == ("match", ["valid"], "attested")
    assert verify(session_id=sdk.new_session_id()) == ("match", ["invalid"], "integrity_only")
    forged = receipt["commitment"] | {"action": "refund.approved"}
    assert verify(commitment=forged) == ("mismatch", [], "unverified")


def test_sessions_are_listed_in_pages(client):
    ids = sorted(start(client).session_id for _ in range(5))
    page, token = client.list_sessions_page(page_size=2)
    assert [it.session_id for it in page] == ids[:2]
    page, token = client.list_sessions_page(page_size=4, page_token=token)
    assert ([it.session_id for it in page], token) == (ids[2:], "")
    assert [it.session_id for it in client.list_sessions(page_size=2)] == ids


def test_a_watcher_sees_a_session_through_its_life(client):
    session = start(client)
    with closing(sdk.SessionLifecycleWatcher(client, auth=BOB).changes()) as changes:
        events = [next(changes)]
        for control in (session.suspend, session.resume, session.cancel):
            control()
            events.append(next(changes))
    assert [it.event_type for it in events] == ["CREATED", "SUSPENDED", "RESUMED", "CANCELLED"]
    assert {it.session.session_id for it in events} == {session.session_id}


def test_a_signal_reaches_a_watcher(client):
    with closing(sdk.SignalWatcher(client, auth=BOB).events()) as events:
        with ThreadPoolExecutor() as pool:
            heard = pool.submit(next, events)
            # Signals are not stored, and the SDK does not say when its watch has begun.
            while not heard.done():
                client.send_signal(signal_type="heartbeat", data=b"alive")
                wait([heard], timeout=0.1)
        event = heard.result()
    signal = SignalPayload.FromString(event.envelope.payload)
    assert (signal.signal_type, signal.data) == ("heartbeat", b"alive")
    assert (event.envelope.sender, event.sender_authenticated) == ("alice", False)


def test_a_registered_extension_mode_runs_a_session(client):
    mode, session_id = "ext.notes.v1", sdk.new_session_id()
    descriptor = ModeDescriptor(
        mode=mode,
        mode_version=sdk.DEFAULT_MODE_VERSION,
        message_types=["SessionStart", "Note", "Commitment"],
        terminal_message_types=["Commitment"],
    )

    def send(message_type, payload):
        envelope = sdk.build_envelope(
            mode=mode, message_type=message_type, session_id=session_id, payload=payload
        )
        ack = client.send(envelope, raise_on_nack=False)
        return state_name(ack.session_state) if ack.ok else ack.error.code

    opening = sdk.build_session_start_payload(intent="notes", participants=AGENTS, ttl_ms=600_000)
    ending = sdk.build_commitment_payload(action="noted", authority_scope="x", reason="done")
    assert send("SessionStart", opening.SerializeToString()) == sdk.MODE_NOT_SUPPORTED
    assert client.register_ext_mode(descriptor).ok
    assert [it.mode for it in client.list_ext_modes().modes] == [sdk.MODE_MULTI_ROUND, mode]
    assert send("SessionStart", opening.SerializeToString()) == "OPEN"
    assert send("Note", b"\xff not parsed") == "OPEN"
    assert send("Commitment", ending.SerializeToString()) == "RESOLVED"
    assert client.unregister_ext_mode(mode).ok
    assert [it.mode for it in client.list_ext_modes().modes] == [sdk.MODE_MULTI_ROUND]


def test_static_tokens_decide_who_may_read(start_server):
    tokens = [{"token": f"{name}-secret", "sender": name} for name in ("alice", "dave")]
    server = start_server(MACP_AUTH_TOKENS_JSON=json.dumps(tokens))
    outsider = sdk.AuthConfig.for_bearer("dave-secret")
    with connect(server, sdk.AuthConfig.for_bearer("alice-secret")) as client:
        session = start(client)
        assert [it.initiator for it in client.list_sessions()] == ["alice"]
        assert client.list_sessions(auth=outsider) == []
        for auth, code in [(outsider, sdk.FORBIDDEN), (ALICE, sdk.UNAUTHENTICATED)]:
            with pytest.raises(grpc.RpcError) as refused:
                session.metadata(auth=auth)
            assert sdk.macp_error_code(refused.value) == code


@pytest.mark.parametrize(("ending", "ttl_ms"), [("CANCELLED", 600_000), ("EXPIRED", 1_000)])
def test_a_waiting_participant_returns_when_its_session_ends(server, client, ending, ttl_ms):
    session = start(client, ttl_ms=ttl_ms)
    events = queue.Queue()
    # This client has no deadline, so only the server can end its stream.
    with sdk.MacpClient(target=server.grpc_target, allow_insecure=True, auth=BOB) as bob:
        participant = Participant(
            participant_id="bob", session_id=session.session_id, mode=session.MODE, client=bob
        )
        participant.on("SessionStart", lambda message, _: events.put(message.message_type))

        def run():
            participant.run()
            events.put("returned")

        threading.Thread(target=run, daemon=True).start()
        assert events.get(timeout=TIMEOUT) == "SessionStart"
        if ending == "CANCELLED":
            session.cancel(reason="no longer needed")
        assert events.get(timeout=TIMEOUT) == "returned"
    assert state_of(session) == ending

    stream, errors = session.open_stream(), []
    stream.on_inline_error(errors.append)
    stream.send_subscribe(session.session_id)
    assert [it.message_type for it in stream.responses(TIMEOUT)] == ["SessionStart"]
    assert [it.code for it in errors] == [sdk.SESSION_NOT_OPEN]
    stream.close()


def test_the_example_runs(server):
    example = Path(__file__).parents[1] / "examples" / "python" / "decision.py"
    command = [sys.executable, example, server.grpc_target]
    output = subprocess.check_output(command, text=True, timeout=TIMEOUT)
    assert output.splitlines()[-1] == "release.approved: the receipt is attested"
