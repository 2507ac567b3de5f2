use std::{
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::StreamExt;
pub(crate) use macp_conformance::refunds::token_file as tokens;
use macp_conformance::{
    InProcess, Remote, ServerProcess, Target,
    faulty::{Faults, Faulty, Moment},
};
use macp_modes::Modes;
use macp_runtime::{
    client::{ClientError, Replies},
    config::Config,
    engine::Options,
    server::Server,
    store::{SqliteStore, StoreError},
};
use macp_types::{
    ErrorCode, Refusal, mode_id,
    wire::{Ack, Envelope, PolicyDescriptor},
};

pub(crate) async fn engine() -> InProcess {
    InProcess::new(Modes::built_in()).await.unwrap()
}

/// How often an engine has gone to its store. Unlike a time, it is the same on every machine.
#[derive(Clone, Default)]
pub(crate) struct Counting(Arc<[AtomicUsize; 2]>);

impl Counting {
    pub(crate) async fn server(options: Options) -> (Self, InProcess) {
        let (counts, inner) = (Self::default(), Arc::new(SqliteStore::in_memory().unwrap()));
        let store = Faulty { inner, faults: counts.clone(), is_shared: false };
        (counts, InProcess::on(Arc::new(store), options).await.unwrap())
    }

    pub(crate) fn reads(&self) -> usize {
        self.0[0].load(Ordering::SeqCst)
    }

    pub(crate) fn appends(&self) -> usize {
        self.0[1].load(Ordering::SeqCst)
    }
}

#[async_trait::async_trait]
impl Faults for Counting {
    async fn at(&self, moment: Moment) -> Result<(), StoreError> {
        for (count, counted) in self.0.iter().zip([Moment::BeforeRead, Moment::BeforeAppend]) {
            count.fetch_add(usize::from(moment == counted), Ordering::SeqCst);
        }
        Ok(())
    }
}

pub(crate) fn serve(data: &Path) -> Command {
    ServerProcess::command(env!("CARGO_BIN_EXE_macp"), data)
}

/// Sends as the envelope's sender.
pub(crate) async fn send(target: &impl Target, envelope: Envelope) -> Result<Ack, Refusal> {
    let ack = target.send(&envelope.sender.clone(), envelope).await.unwrap();
    ack.error.clone().map_or(Ok(ack), |error| Err(error.into()))
}

pub(crate) async fn accept(target: &impl Target, envelopes: impl IntoIterator<Item = Envelope>) {
    for envelope in envelopes {
        assert!(!send(target, envelope).await.unwrap().duplicate);
    }
}

#[track_caller]
pub(crate) fn code<T>(outcome: Result<T, Refusal>) -> ErrorCode {
    outcome.err().expect("a refusal").code
}

/// Fails a test that would otherwise hang. It is no measure of speed.
pub(crate) async fn eventually<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_mins(1), work).await.expect("it never happened")
}

/// A Decision policy under which everyone must approve.
pub(crate) fn unanimous(id: &str) -> PolicyDescriptor {
    PolicyDescriptor {
        policy_id: id.into(),
        mode: mode_id::DECISION.into(),
        schema_version: 3,
        rules: r#"{"voting":{"algorithm":"unanimous"}}"#.into(),
        ..Default::default()
    }
}

/// Serves `answer` on loopback until the test ends, and returns the base URL. The text of a 302 or a
/// 429 is also its `Location` or `Retry-After`.
pub(crate) async fn mock(
    answer: impl Fn(http::request::Parts, Vec<u8>) -> (u16, String) + Clone + Send + Sync + 'static,
) -> String {
    use http_body_util::BodyExt;
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let service =
        hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
            let (answer, (head, body)) = (answer.clone(), request.into_parts());
            async move {
                let (status, text) = answer(head, body.collect().await.unwrap().to_bytes().into());
                let response = http::Response::builder().header("content-type", "application/json");
                match status {
                    302 => response.header("location", &text),
                    429 => response.header("retry-after", &text),
                    _ => response,
                }
                .status(status)
                .body(text)
            }
        });
    tokio::spawn(async move {
        while let Ok((socket, _)) = socket.accept().await {
            let socket = hyper_util::rt::TokioIo::new(socket);
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(socket, service.clone()),
            );
        }
    });
    url
}

/// A server in this process, on free ports. It is in dev mode and in memory unless flags say otherwise.
pub(crate) struct TestServer {
    pub(crate) server: Server,
    pub(crate) grpc: Remote,
    pub(crate) http: Remote,
}

impl TestServer {
    pub(crate) async fn start(flags: &[&str]) -> Self {
        let usual = ["--allow-insecure", "--bind-addr=127.0.0.1:0", "--http-bind-addr=127.0.0.1:0"];
        let in_memory = (!flags.contains(&"--data-dir")).then_some(&"--memory-only");
        let config = Config::from_flags(usual.iter().chain(flags).chain(in_memory)).unwrap();
        let server = Server::start(&config, Modes::built_in()).await.unwrap();
        let grpc = Remote::connect(&format!("http://{}", server.grpc_addr())).await.unwrap();
        let http =
            Remote::http(&format!("http://{}", server.http_addr().unwrap()), &Modes::built_in())
                .unwrap();
        Self { server, grpc, http }
    }

    /// With static tokens, each of which is its sender's name.
    pub(crate) async fn with_tokens(senders: &serde_json::Value, flags: &[&str]) -> Self {
        Self::start(&[&["--auth-tokens-json", &tokens(senders)], flags].concat()).await
    }

    /// A gRPC connection of its own.
    pub(crate) async fn connect(&self) -> Remote {
        Remote::connect(&format!("http://{}", self.server.grpc_addr())).await.unwrap()
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.server.http_addr().unwrap())
    }

    pub(crate) fn both(&self) -> [&Remote; 2] {
        [&self.grpc, &self.http]
    }
}

pub(crate) fn web() -> reqwest::Client {
    // Making any client of ours installs the provider that `reqwest` looks for.
    Remote::http("http://127.0.0.1", &Modes::empty()).unwrap();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}

#[track_caller]
pub(crate) fn refusal<T>(outcome: Result<T, impl Into<anyhow::Error>>) -> Refusal {
    match outcome.err().expect("a refusal").into().downcast::<ClientError>() {
        Ok(ClientError::Refused(refusal)) => refusal,
        Ok(ClientError::Transport(error)) => panic!("{error:#}"),
        Err(error) => error.downcast().unwrap(),
    }
}

pub(crate) async fn next<T>(replies: &mut Replies<T>) -> T {
    eventually(replies.next()).await.unwrap().unwrap()
}

/// Waits for something that nothing announces.
pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    eventually(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

pub(crate) struct Run {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Run {
    pub(crate) fn said(&self) -> String {
        self.stdout.clone() + &self.stderr
    }
}

/// Runs the binary in `folder`, with only these variables.
pub(crate) fn macp(folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_macp"));
    let output = command
        .current_dir(folder)
        .args(arguments.split(' '))
        .env_clear()
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// A user at a terminal in `folder`, whose server is at `url`.
pub(crate) struct Shell<'a> {
    pub(crate) folder: &'a Path,
    pub(crate) url: String,
}

impl Shell<'_> {
    /// Runs a command with a token, and checks its exit code.
    #[track_caller]
    pub(crate) fn run(&self, token: &str, arguments: &str, code: i32) -> Run {
        let run = macp(self.folder, arguments, &[("MACP_URL", &self.url), ("MACP_TOKEN", token)]);
        assert_eq!(run.code, code, "{arguments}: {}", run.said());
        assert!(!run.said().contains(['\u{1b}', '\u{202e}', '\u{9b}']), "{}", run.said());
        run
    }

    #[track_caller]
    pub(crate) fn json(&self, token: &str, arguments: &str, code: i32) -> serde_json::Value {
        self.run(token, &format!("{arguments} --json"), code).stdout.parse().unwrap()
    }

    #[track_caller]
    pub(crate) fn says(&self, token: &str, arguments: &str, code: i32, words: &str) {
        let said = self.run(token, arguments, code).said();
        assert!(said.contains(words), "{arguments}: no {words:?} in:\n{said}");
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.join(name), text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.join(name)).unwrap()
    }
}
