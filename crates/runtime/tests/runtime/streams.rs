//! `StreamSession`, over real gRPC.

use macp_conformance::{
    Remote, Target,
    sample::{DecisionSession, LEAD},
};
use macp_modes::Modes;
use macp_runtime::{
    config::Config,
    grpc::{refusal_of, with_token},
    kernel::Control,
    server::Server,
};
use macp_types::wire::{
    Envelope, StreamSessionRequest, StreamSessionResponse, stream_session_response::Response,
};
use tokio::sync::mpsc;

use crate::support::{accept, eventually};

async fn server() -> (Server, Remote) {
    let config =
        Config::from_flags(["--allow-insecure", "--memory-only", "--bind-addr=127.0.0.1:0"])
            .unwrap();
    let server = Server::start(&config, Modes::built_in()).await.unwrap();
    let remote = Remote::connect(&format!("http://{}", server.grpc_addr())).await.unwrap();
    (server, remote)
}

struct Stream {
    frames: Option<mpsc::UnboundedSender<StreamSessionRequest>>,
    responses: tonic::Streaming<StreamSessionResponse>,
}

impl Stream {
    async fn open(remote: &Remote, agent: &str) -> Self {
        let (frames, mut queue) = mpsc::unbounded_channel();
        let request =
            with_token(agent, futures_util::stream::poll_fn(move |it| queue.poll_recv(it)));
        let responses =
            remote.client().stream_session(request.unwrap()).await.unwrap().into_inner();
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
        match eventually(self.responses.message()).await.map(|it| it.and_then(|it| it.response)) {
            Ok(Some(Response::Envelope(envelope))) => envelope.message_id,
            Ok(Some(Response::Error(error))) => error.code,
            Ok(None) => "end".into(),
            Err(status) => format!(
                "end {}",
                refusal_of(&status)
                    .map_or(format!("{:?}", status.code()), |it| it.code.to_string())
            ),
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
    let ((), rest) = tokio::join!(server.shutdown(), async move { stream.next().await });
    assert_eq!(rest, "end Unavailable");
}
