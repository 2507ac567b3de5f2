//! A tool server over Streamable HTTP. No request is ever sent twice.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::TryStreamExt;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use reqwest::{RequestBuilder, Response};
use tokio::{
    io::AsyncBufRead,
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::io::StreamReader;
use url::Url;

use super::{Failure, Inbox, Input, Queue, ToServer, parse};
use crate::{
    mcp::wire::{Message, headers},
    web_client,
};

/// These say that a request was not acted on. Others, such as 408, may come from a proxy after it was.
const REFUSALS: [u16; 7] = [400, 404, 405, 406, 413, 415, 429];
const EVENT_STREAM: &str = "text/event-stream";
/// For a notification, or an answer to the server's request.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);
/// For the end of a stream that has brought its answer, and for ending a session.
const PATIENCE: Duration = Duration::from_secs(2);
/// Servers close an idle connection after five seconds. A call that met that would be reported as lost.
const POOL_IDLE: Duration = Duration::from_secs(2);
/// Before a stream that has ended is opened again.
const STREAM_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Server {
    client: reqwest::Client,
    url: Url,
}

/// The requests of one connection, which a stateless server knows nothing of.
struct Session {
    server: Server,
    inbox: Inbox,
    id: OnceLock<HeaderValue>,
    /// They take turns, or a server that asks without end would be answered on a socket each.
    deliveries: Semaphore,
}

/// How far a stream of events has got.
#[derive(Default)]
struct Events {
    last_id: Option<HeaderValue>,
    is_answered: bool,
}

impl Server {
    pub(super) fn new(url: Url, headers: HeaderMap) -> anyhow::Result<Self> {
        let client = web_client::builder(&url)
            .default_headers(headers)
            .retry(reqwest::retry::never())
            .pool_idle_timeout(POOL_IDLE);
        Ok(Self { client: client.build()?, url })
    }
}

pub(super) async fn run(server: &Server, mut queued: Queue, inbox: &Inbox) {
    let session = Arc::new(Session {
        server: server.clone(),
        inbox: inbox.clone(),
        id: OnceLock::new(),
        deliveries: Semaphore::new(1),
    });
    let (mut tasks, mut by_id, mut session_headers) = (JoinSet::new(), HashMap::new(), None);
    let conversation = async {
        loop {
            let (message, room) = tokio::select! {
                Some(message) = queued.recv() => message,
                Some(ended) = tasks.join_next() => {
                    ended.ok().flatten().and_then(|id| by_id.remove(&id));
                    continue;
                }
                else => return,
            };
            let session = session.clone();
            match message {
                ToServer::Message { id: Some(id), line, headers } => {
                    let call = async move {
                        session.call(id, line, headers).await;
                        drop(room);
                        Some(id)
                    };
                    by_id.insert(id, tasks.spawn(call));
                }
                // A stateless server takes only requests. Closing a response is what cancels one.
                ToServer::Message { headers, .. } if headers::is_stateless(&headers) => {}
                // This ends the handshake, so no request may overtake it.
                ToServer::Message { line, headers, .. } if session_headers.is_none() => {
                    let _ = timeout(DELIVERY_TIMEOUT, session.post(line, headers)).await;
                }
                ToServer::Message { line, headers, .. } => {
                    tasks.spawn(async move {
                        let _ = timeout(DELIVERY_TIMEOUT, async {
                            let _turn = session.deliveries.acquire().await;
                            session.post(line, headers).await
                        })
                        .await;
                        drop(room);
                        None
                    });
                }
                ToServer::OpenStream(headers) => {
                    session_headers = Some(headers.clone());
                    tasks.spawn(async move {
                        session.listen(headers).await;
                        None
                    });
                }
                ToServer::Abort(id) => {
                    by_id.remove(&id).iter().for_each(tokio::task::AbortHandle::abort)
                }
            }
        }
    };
    inbox.closed.run_until_cancelled(conversation).await;
    drop(tasks);
    if session.id.get().is_some() {
        let _ = timeout(
            PATIENCE,
            session.request(Method::DELETE, session_headers.unwrap_or_default()).send(),
        )
        .await;
    }
}

impl Session {
    fn request(&self, method: Method, mut headers: HeaderMap) -> RequestBuilder {
        headers.extend(self.id.get().map(|session| (headers::SESSION, session.clone())));
        self.server.client.request(method, self.server.url.clone()).headers(headers)
    }

    async fn post(&self, line: String, headers: HeaderMap) -> Result<Response, Failure> {
        let request = self.request(Method::POST, headers).header(CONTENT_TYPE, "application/json");
        request
            .header(ACCEPT, "application/json, text/event-stream")
            .body(line)
            .send()
            .await
            .map_err(failure)
    }

    async fn get(&self, headers: &HeaderMap, events: &Events) -> Result<Response, Failure> {
        let mut request = self.request(Method::GET, headers.clone()).header(ACCEPT, EVENT_STREAM);
        if let Some(id) = &events.last_id {
            request = request.header("last-event-id", id);
        }
        request.send().await.map_err(failure)
    }

    async fn call(&self, id: u64, line: String, headers: HeaderMap) {
        if let Err(failure) = self.try_call(id, line, headers).await {
            tracing::warn!(server = self.inbox.server_name(), "{}", failure.cause);
            self.inbox.feed(Input::Failed(id, failure));
        }
    }

    async fn try_call(&self, id: u64, line: String, headers: HeaderMap) -> Result<(), Failure> {
        let response = self.post(line, headers.clone()).await?;
        let status = response.status();
        if let Some(session) = response
            .headers()
            .get(headers::SESSION)
            .filter(|_| status.is_success() && !headers::is_stateless(&headers))
        {
            self.id.get_or_init(|| session.clone());
        }
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Err(Failure::not_run(format!(
                "the tool server refuses the gateway's own credentials ({status})"
            )));
        }
        if status == StatusCode::BAD_REQUEST && self.id.get().is_some() {
            self.inbox.feed(Input::SessionDoubted(id));
        }
        if status == StatusCode::NOT_FOUND && self.id.get().is_some() {
            let cause = format!("the tool server has ended the gateway's session ({status})");
            self.inbox.feed(Input::SessionLost(id, Failure::not_run(cause)));
            return Ok(());
        }
        if status.is_success() && is_event_stream(&response) {
            return self.follow(id, response, &headers).await;
        }
        let mut body = self.inbox.intake();
        body.add_rest(&mut reader(response)).await.map_err(unreadable)?;
        let answer =
            parse(&body.bytes).filter(|message| message.method.is_none() && is_about(message, id));
        body.bytes = Vec::new();
        match answer {
            Some(message) => self.inbox.feed(Input::FromServer { message, via: Some(id) }),
            None if REFUSALS.contains(&status.as_u16()) || status.is_redirection() => {
                return Err(Failure::not_run(format!("the tool server answered {status}")));
            }
            None => {
                return Err(Failure::unknown(format!(
                    "the tool server answered {status}, and not in MCP"
                )));
            }
        }
        Ok(())
    }

    /// Reads a request's stream until it brings the answer. A server may close one that has event ids,
    /// to have the rest fetched later, which does not send the request again.
    async fn follow(
        &self,
        id: u64,
        mut response: Response,
        headers: &HeaderMap,
    ) -> Result<(), Failure> {
        let (mut events, mut pause) = (Events::default(), Duration::ZERO);
        loop {
            let mut stream = reader(response);
            let outcome = self.read_events(&mut stream, Some(id), &mut events).await;
            if events.is_answered {
                // A connection is only used again once its response has ended.
                let _ = timeout(PATIENCE, tokio::io::copy_buf(&mut stream, &mut tokio::io::sink()))
                    .await;
                return Ok(());
            }
            outcome.map_err(unreadable)?;
            let lost = || Failure::unknown("the tool server closed its response without an answer");
            if events.last_id.is_none() || self.id.get().is_none() {
                return Err(lost());
            }
            // Some servers lose an answer that is ready before the stream is open again.
            sleep(std::mem::replace(&mut pause, STREAM_PAUSE)).await;
            response =
                self.get(headers, &events).await.ok().filter(is_event_stream).ok_or_else(lost)?;
        }
    }

    /// Follows what belongs to no request, for as long as the server offers that.
    async fn listen(&self, headers: HeaderMap) {
        let mut events = Events::default();
        loop {
            match self.get(&headers, &events).await {
                Ok(response) if is_event_stream(&response) => {
                    drop(self.read_events(&mut reader(response), None, &mut events).await)
                }
                Ok(_) => return,
                Err(_) => {}
            }
            sleep(STREAM_PAUSE).await;
        }
    }

    /// Until the stream ends, or has brought the answer to `via`. Each event is read within the
    /// limit of a message, which the parsers of event streams do not have.
    async fn read_events(
        &self,
        stream: &mut (impl AsyncBufRead + Unpin),
        via: Option<u64>,
        events: &mut Events,
    ) -> io::Result<()> {
        while !events.is_answered {
            let mut event = self.inbox.intake();
            while !(event.bytes.ends_with(b"\n\n") || event.bytes.ends_with(b"\n\r\n")) {
                if !event.add_line(stream).await? {
                    return Ok(());
                }
            }
            let field = |name: &'static [u8]| {
                event
                    .bytes
                    .split(|byte| *byte == b'\n')
                    .filter_map(move |line| line.strip_prefix(name))
            };
            if let Some(id) = field(b"id:").next_back() {
                events.last_id = HeaderValue::from_bytes(id.trim_ascii()).ok();
            }
            let message = parse(&field(b"data:").collect::<Vec<_>>().join(&b'\n'));
            event.bytes = Vec::new();
            if let Some(message) = message.filter(|message| {
                message.method.is_some() || via.is_some_and(|id| is_about(message, id))
            }) {
                events.is_answered = message.method.is_none();
                self.inbox.feed(Input::FromServer { message, via });
            }
        }
        Ok(())
    }
}

/// An error may lack the id of its request.
fn is_about(answer: &Message, id: u64) -> bool {
    answer.id.as_ref().is_none_or(|named| *named == id) || answer.error_code().is_some()
}

fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    response.status().is_success()
        && kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with(EVENT_STREAM))
}

fn reader(response: Response) -> impl AsyncBufRead + Unpin {
    StreamReader::new(
        response.bytes_stream().map_err(|error| io::Error::other(error.without_url())),
    )
}

fn unreadable(error: io::Error) -> Failure {
    Failure::unknown(format!(
        "the tool server's answer cannot be read: {}",
        anyhow::Error::from(error).root_cause()
    ))
}

/// The URL may hold a secret.
fn failure(error: reqwest::Error) -> Failure {
    let may_have_run = !error.is_connect();
    let what = if may_have_run {
        "the connection to the tool server broke"
    } else {
        "the tool server cannot be reached"
    };
    Failure {
        cause: format!("{what}: {}", anyhow::Error::from(error.without_url()).root_cause()),
        may_have_run,
    }
}
