//! The transports to a tool server. They carry lines, and know nothing of what those mean.

mod child;
mod intake;
mod web;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

pub(super) use intake::Intake;

use super::{
    driver::Driver,
    relay::{Failure, Input, ToServer},
    settings::{Address, Launch},
    wire::Message,
};

pub(super) enum Upstream {
    Child(Launch),
    Web(web::Server),
}

/// A child, or a session of an HTTP server. Dropping it ends that.
pub(super) struct Connection {
    queue: mpsc::UnboundedSender<ToServer>,
    started: CancellationToken,
    _closing: DropGuard,
}

/// A transport's way back to the relay.
#[derive(Clone)]
struct Inbox {
    driver: Arc<Driver>,
    /// The server has answered the handshake.
    started: CancellationToken,
    closed: CancellationToken,
}

impl Upstream {
    pub(super) fn new(address: Address) -> anyhow::Result<Self> {
        Ok(match address {
            Address::Child(launch) => Self::Child(launch),
            Address::Url(url, headers) => Self::Web(web::Server::new(url, headers)?),
        })
    }
}

impl Connection {
    pub(super) fn open(driver: Arc<Driver>) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        let (hub, [started, closed]) =
            (driver.hub.clone(), [(); 2].map(|()| CancellationToken::new()));
        let inbox = Inbox { driver, started: started.clone(), closed: closed.clone() };
        hub.tasks.spawn(async move {
            let Driver { hub, sender, .. } = &*inbox.driver;
            let Some(_room) = inbox.closed.run_until_cancelled(hub.room_for(sender)).await else {
                return;
            };
            match &hub.upstream {
                Upstream::Child(launch) => child::run(launch, queued, &inbox).await,
                Upstream::Web(server) => web::run(server, queued, &inbox).await,
            }
        });
        Self { queue, started, _closing: closed.drop_guard() }
    }

    pub(super) fn send(&self, message: ToServer) {
        // If the transport has gone, it has told the relay so.
        let _ = self.queue.send(message);
    }

    pub(super) fn note_started(&self) {
        self.started.cancel();
    }
}

impl Inbox {
    fn feed(&self, input: Input) {
        self.driver.feed_if(|| !self.closed.is_cancelled(), input);
    }

    fn server_name(&self) -> &str {
        &self.driver.hub.rules().name
    }

    fn intake(&self) -> Intake<'_> {
        Intake::new(&self.driver.hub.large_messages)
    }

    fn disconnected(&self, failure: Failure) {
        if !self.closed.is_cancelled() {
            tracing::warn!(server = self.server_name(), "{}", failure.cause);
        }
        self.feed(Input::Disconnected(failure));
    }
}

/// Nothing if it is not a JSON-RPC message.
fn parse(bytes: &[u8]) -> Option<Message> {
    let message = Message::parse(str::from_utf8(bytes).ok()?).ok()?;
    (message.method.is_some() || message.id.is_some() || message.error_code().is_some())
        .then_some(message)
}
