//! The transports to a tool server. They carry lines, and know nothing of what those mean.

mod child;
mod intake;
mod simulated;
mod web;

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

pub(super) use intake::Intake;

use super::{
    driver::Driver,
    relay::{Failure, Input, ToServer},
    settings::{Address, Launch},
    wire::Message,
};
use crate::outbound::StandIn;

/// Of messages that a server has yet to take. One that asks and never reads would fill any queue.
const MAX_QUEUED_BYTES: usize = 128 * 1024 * 1024;
/// What a message costs beside its text.
const OVERHEAD_BYTES: usize = 1024;

/// Each message comes with its room in the queue, which a transport keeps until it is done with it.
type Queue = mpsc::UnboundedReceiver<(ToServer, OwnedSemaphorePermit)>;

pub(super) enum Upstream {
    Child(Launch),
    Web(web::Server),
    Simulated(Arc<dyn StandIn>),
}

/// A child, or a session of an HTTP server. Dropping it ends that.
pub(super) struct Connection {
    queue: mpsc::UnboundedSender<(ToServer, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    overflowed: CancellationToken,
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
            Address::Simulated(server) => Self::Simulated(server),
        })
    }
}

impl Connection {
    pub(super) fn open(driver: Arc<Driver>) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        let (hub, [started, closed, overflowed]) =
            (driver.hub.clone(), [(); 3].map(|()| CancellationToken::new()));
        let inbox = Inbox { driver, started: started.clone(), closed: closed.clone() };
        let (room, has_overflowed) =
            (Arc::new(Semaphore::new(MAX_QUEUED_BYTES)), overflowed.clone());
        hub.tasks.spawn(async move {
            let Driver { hub, sender, .. } = &*inbox.driver;
            let Some(_room) = inbox.closed.run_until_cancelled(hub.room_for(sender)).await else {
                return;
            };
            inbox.feed(Input::Opened);
            let transport = async {
                match &hub.upstream {
                    Upstream::Child(launch) => child::run(launch, queued, &inbox).await,
                    Upstream::Web(server) => web::run(server, queued, &inbox).await,
                    Upstream::Simulated(server) => simulated::run(&**server, queued, &inbox).await,
                }
            };
            let overflow = async {
                if inbox.closed.run_until_cancelled(has_overflowed.cancelled()).await.is_some() {
                    inbox.disconnected(Failure::unknown(
                        "the tool server does not take what it is sent",
                    ));
                }
            };
            tokio::join!(transport, overflow);
        });
        Self { queue, room, overflowed, started, _closing: closed.drop_guard() }
    }

    pub(super) fn send(&self, message: ToServer) {
        let bytes = OVERHEAD_BYTES
            + if let ToServer::Message { line, .. } = &message { line.len() } else { 0 };
        match self.room.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX)) {
            // If the transport has gone, it has told the relay so.
            Ok(room) => drop(self.queue.send((message, room))),
            Err(_) => self.overflowed.cancel(),
        }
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
