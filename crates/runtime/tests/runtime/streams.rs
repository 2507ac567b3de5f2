//! `StreamSession`, over real gRPC.

use futures_util::TryStreamExt;
use macp_conformance::{
    Remote, Target,
    sample::{DecisionSession, LEAD},
};
use macp_runtime::{
    client::{ClientError, Replies},
    kernel::Control,
};
use macp_types::wire::{
    Envelope, StreamSessionRequest, StreamSessionResponse, stream_session_response::Response,
};
use tokio::sync::mpsc;

use crate::support::{TestServer, accept, eventually};

async fn server() -> (TestServer, Remote) {
    let server = TestServer::start(&[]).await;
    let remote = server.grpc.clone();
    (server, remote)
}

struct Stream {
    frames: Option<mpsc::UnboundedSender<StreamSessionRequest>>,
    responses: Replies<StreamSessionResponse>,
}

impl Stream {
    async fn open(remote: &Remote, agent: &str) -> Self {
        let (frames, mut queue) = mpsc::unbounded_channel();
        let requests = futures_util::stream::poll_fn(move |context| queue.poll_recv(context));
        let responses = remote.0.with_token(agent).converse(requests).await.unwrap();
        Self { frames: Some(frames), responses }
    }

    fn frame(&self, envelope: Option<Envelope>, session_id: &str, after_sequence: u64) {
        let frame = StreamSessionRequest {
            envelope,
            subscribe_session_id: session_id.into(),
            after_sequence,
        };
        self.frames.as_ref().unwrap().send(frame).unwrap();
    }

    fn send(&self, envelope: Envelope) {
        self.frame(Some(envelope), "", 0);
    }

    /// A message id, an inline error's code, or how the stream ended.
    async fn next(&mut self) -> String {
        match eventually(self.responses.try_next())
            .await
            .map(|received| received.and_then(|response| response.response))
        {
            Ok(Some(Response::Envelope(envelope))) => envelope.message_id,
            Ok(Some(Response::Error(error))) => error.code,
            Ok(None) => "end".into(),
            Err(ClientError::Refused(refusal)) => format!("end {}", refusal.code),
            Err(ClientError::Transport(error)) => {
                format!("end {:?}", error.downcast::<tonic::Status>().unwrap().code())
            }
        }
    }

    async fn rest(mut self) -> Vec<String> {
        self.frames = None;
        let mut rest = vec![self.next().await];
        while !rest.last().unwrap().starts_with("end") {
            rest.push(self.next().await);
        }
        rest
    }
}

#[tokio::test]
async fn an_active_stream_hears_acceptances_and_survives_refusals() {
    let ((_server, remote), session) = (server().await, DecisionSession::random());
    let mut stream = Stream::open(&remote, LEAD).await;
    for envelope in [
        session.start(),
        session.proposal(0),
        session.proposal(0),
        session.vote(LEAD, "MAYBE"),
        session.vote("agent://a", "APPROVE"),
        DecisionSession::random().start(),
    ] {
        stream.send(envelope);
    }
    for expected in ["start", "p0", "INVALID_ENVELOPE", "UNAUTHENTICATED", "INVALID_ENVELOPE"] {
        assert_eq!(stream.next().await, expected);
    }
    accept(&remote, [session.vote("agent://a", "APPROVE")]).await;
    stream.send(session.commitment());
    stream.send(session.proposal(1));
    assert_eq!(stream.rest().await, ["vote of agent://a", "commitment", "SESSION_NOT_OPEN", "end"]);
}

#[tokio::test]
async fn a_subscriber_resumes_with_no_gap_or_repeat() {
    let ((_server, remote), session) = (server().await, DecisionSession::random());
    accept(&remote, [session.start()]).await;
    // These take positions in the log, but no ordinals.
    for control in [Control::Suspend, Control::Resume] {
        remote.control(LEAD, &session.id, control).await.unwrap();
    }
    accept(&remote, (0..50).map(|n| session.proposal(n))).await;

    let [resumed, ahead] =
        [Stream::open(&remote, "agent://a").await, Stream::open(&remote, "agent://b").await];
    resumed.frame(None, &session.id, 11);
    ahead.frame(None, &session.id, 100);
    accept(&remote, (50..100).map(|n| session.proposal(n))).await;
    let expected: Vec<_> = (10..100).map(|n| format!("p{n}")).chain(["end".into()]).collect();
    assert_eq!(resumed.rest().await, expected);
    assert_eq!(ahead.rest().await, ["p99", "end"]);
}

#[tokio::test]
async fn a_refused_outsider_overhears_nothing() {
    let ((_server, remote), session) = (server().await, DecisionSession::random());
    let mut early = Stream::open(&remote, "outsider").await;
    early.send(session.vote("outsider", "APPROVE"));
    assert_eq!(early.next().await, "SESSION_NOT_FOUND");
    accept(&remote, [session.start()]).await;

    let mut late = Stream::open(&remote, "outsider").await;
    late.frame(None, &session.id, 0);
    late.send(session.vote("outsider", "APPROVE"));
    assert_eq!([late.next().await, late.next().await], ["FORBIDDEN"; 2]);
    accept(&remote, [session.proposal(0)]).await;
    remote.control(LEAD, &session.id, Control::Cancel).await.unwrap();
    assert_eq!([early.rest().await, late.rest().await], [["end"]; 2]);
}

#[tokio::test]
async fn a_malformed_frame_ends_the_stream() {
    let ((_server, remote), session) = (server().await, DecisionSession::random());
    accept(&remote, [session.start()]).await;
    let (id, unknown) = (session.id.as_str(), DecisionSession::random().id);
    for (frames, expected) in [
        (vec![(Some(session.start()), id)], "end INVALID_REQUEST"),
        (vec![(None, "")], "end INVALID_ENVELOPE"),
        (vec![(None, id), (None, &unknown)], "end INVALID_ENVELOPE"),
        (vec![(None, &unknown)], "end SESSION_NOT_FOUND"),
    ] {
        let stream = Stream::open(&remote, LEAD).await;
        for (envelope, session_id) in frames {
            stream.frame(envelope, session_id, 1);
        }
        assert_eq!(stream.rest().await, [expected]);
    }
}

#[tokio::test]
async fn shutdown_tells_subscribers_to_reconnect() {
    let ((server, remote), session) = (server().await, DecisionSession::random());
    accept(&remote, [session.start()]).await;
    let mut stream = Stream::open(&remote, LEAD).await;
    stream.frame(None, &session.id, 0);
    assert_eq!(stream.next().await, "start");
    let ((), rest) = tokio::join!(server.server.shutdown(), async move { stream.next().await });
    assert_eq!(rest, "end Unavailable");
}

#[tokio::test]
async fn a_late_subscribe_repeats_nothing() {
    let ((_server, remote), session) = (server().await, DecisionSession::random());
    accept(&remote, [session.start(), session.proposal(0)]).await;
    let stream = Stream::open(&remote, LEAD).await;
    stream.send(session.proposal(1));
    stream.frame(None, &session.id, 0);
    stream.frame(None, &session.id, 0);
    stream.send(session.proposal(2));
    assert_eq!(stream.rest().await, ["p1", "start", "p0", "p2", "end"]);
}

#[tokio::test]
async fn subscribers_are_told_of_a_cancellation_or_an_expiry_and_let_go() {
    let (_server, remote) = server().await;
    let (cancelled, expiring) =
        (DecisionSession::random(), DecisionSession { ttl_ms: 50, ..DecisionSession::random() });
    let mut sender = Stream::open(&remote, LEAD).await;
    sender.send(cancelled.start());
    assert_eq!(sender.next().await, "start");
    accept(&remote, [expiring.start()]).await;
    for session in [&cancelled, &expiring] {
        let mut stream = Stream::open(&remote, "agent://a").await;
        stream.frame(None, &session.id, 0);
        assert_eq!(stream.next().await, "start");
        remote.control(LEAD, &cancelled.id, Control::Cancel).await.unwrap();
        assert_eq!([stream.next().await, stream.next().await], ["SESSION_NOT_OPEN", "end"]);
    }
    // A stream that only sends is told too, but stays open.
    assert_eq!(sender.next().await, "SESSION_NOT_OPEN");
    sender.send(cancelled.proposal(0));
    assert_eq!(sender.rest().await, ["SESSION_NOT_OPEN", "end"]);
}

#[tokio::test]
async fn a_subscriber_that_stops_reading_holds_up_nobody() {
    let ((server, remote), session) = (server().await, DecisionSession::random());
    accept(&remote, [session.start()]).await;
    let stalled = Stream::open(&server.connect().await, "agent://a").await;
    stalled.frame(None, &session.id, 0);
    eventually(accept(&remote, (0..100).map(|n| session.proposal_with(n, vec![0; 100_000])))).await;
    assert_eq!(stalled.rest().await.len(), 102, "it still gets everything, from the log");
}
