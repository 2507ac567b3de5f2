//! One tool server, and the relays of all its callers.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use macp_types::{AgentId, Timestamp, gate::Actor, json};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};
use tokio_util::task::TaskTracker;

use super::{
    driver::{Driver, Session},
    relay::{Input, Relay, SessionId, Setting},
    settings::{Address, Passed, Rules},
    upstream::Upstream,
    wire::{Greeting, Message, Revision, RpcError},
};
use crate::{
    budget::{Budget, Sender, Share},
    clock::{Clock, SystemClock},
};

const TICK: Duration = Duration::from_millis(100);
/// How many of one server's large messages are read at a time.
const LARGE_MESSAGES: usize = 2;
/// To an HTTP server, where one costs little.
const MAX_WEB_CONNECTIONS: usize = 1024;

pub(super) struct Hub {
    setting: Arc<Setting>,
    pub(super) upstream: Upstream,
    pub(super) large_messages: Semaphore,
    /// What the last handshake showed, which saves the next one a probe.
    pub(super) expects_sessions: AtomicBool,
    /// Questions to the gate, and connections.
    pub(super) tasks: TaskTracker,
    connections: Budget,
    drivers: Mutex<HashMap<Key, Arc<Driver>>>,
    last_session: AtomicU64,
    is_stopping: AtomicBool,
    /// A step of the system's clock must not time out every call.
    began: (Timestamp, Instant),
}

/// Requests with one key share a relay, and so a child or a session of the tool server.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    actor: [AgentId; 2],
    revision: Revision,
    /// A server's tools can depend on them.
    capabilities: String,
    /// A session that can be asked has a relay to itself, so that it gets no other's questions.
    own: Option<SessionId>,
}

impl Hub {
    pub(super) fn new(
        setting: Setting,
        address: Address,
        max_children: usize,
    ) -> anyhow::Result<Arc<Self>> {
        let most =
            if matches!(address, Address::Child(_)) { max_children } else { MAX_WEB_CONNECTIONS };
        Ok(Arc::new(Self {
            setting: Arc::new(setting),
            upstream: Upstream::new(address)?,
            large_messages: Semaphore::new(LARGE_MESSAGES),
            expects_sessions: AtomicBool::new(false),
            tasks: TaskTracker::new(),
            connections: Budget::new("connections to this tool server", most, most.div_ceil(2)),
            drivers: Mutex::default(),
            last_session: AtomicU64::new(0),
            is_stopping: AtomicBool::new(false),
            began: (SystemClock.now(), Instant::now()),
        }))
    }

    pub(super) fn rules(&self) -> &Rules {
        &self.setting.rules
    }

    pub(super) fn now(&self) -> Timestamp {
        self.began.0.plus(self.began.1.elapsed().as_millis().try_into().unwrap_or(i64::MAX))
    }

    /// The session that an `initialize` begins. The request has yet to be sent to it.
    pub(super) fn begin_session(
        self: &Arc<Self>,
        actor: &Actor,
        initialize: &Message,
    ) -> Result<Session, RpcError> {
        let greeting = Greeting::of_initialize(initialize, self.rules().passes(Passed::Roots))?;
        let id = SessionId(self.last_session.fetch_add(1, Ordering::Relaxed));
        let own = greeting.can_be_asked().then_some(id);
        Ok(self.driver(actor, greeting, own, || Ok(()))?.begin_session(id))
    }

    /// The relay for a request that belongs to no session. A new one, which may start a child, is made only if it is `admitted`.
    pub(super) fn driver_for(
        self: &Arc<Self>,
        actor: &Actor,
        request: &Message,
        admitted: impl FnOnce() -> Result<(), RpcError>,
    ) -> Result<Arc<Driver>, RpcError> {
        self.driver(
            actor,
            Greeting::of_request(request, self.rules().passes(Passed::Roots))?,
            None,
            admitted,
        )
    }

    fn driver(
        self: &Arc<Self>,
        actor: &Actor,
        greeting: Greeting,
        own: Option<SessionId>,
        admitted: impl FnOnce() -> Result<(), RpcError>,
    ) -> Result<Arc<Driver>, RpcError> {
        let capabilities = json::canonical(&greeting.capabilities.clone().into());
        let key = Key {
            actor: [actor.sender.clone(), actor.person.clone()],
            revision: greeting.revision,
            capabilities,
            own,
        };
        let mut drivers = self.drivers.lock();
        if self.is_stopping.load(Ordering::Relaxed) {
            return Err(RpcError::internal(
                "the gateway is stopping; nothing was done, so try again",
            ));
        }
        if let Some(known) = drivers.get(&key) {
            return Ok(known.clone());
        }
        admitted()?;
        let relay = Relay::new(
            self.setting.clone(),
            actor.clone(),
            greeting,
            self.expects_sessions.load(Ordering::Relaxed),
        );
        let driver = Driver::new(self.clone(), Some(actor.sender.clone()), relay);
        drivers.insert(key, driver.clone());
        Ok(driver)
    }

    fn all(&self) -> Vec<Arc<Driver>> {
        self.drivers.lock().values().cloned().collect()
    }

    pub(super) fn tell_all(&self, input: impl Fn() -> Input) {
        for driver in self.all() {
            driver.feed(input());
        }
    }

    /// Waits for room for one more connection, and ends idle ones to make it.
    pub(super) async fn room_for(&self, sender: &Sender) -> Share {
        loop {
            if let Ok(share) = self.connections.try_take(sender, 1) {
                return share;
            }
            let only_own = self.connections.is_crowded_by(sender);
            let candidates =
                self.all().into_iter().filter(|driver| !only_own || driver.sender == *sender);
            let idle = candidates.filter_map(|driver| Some((driver.idle_since()?, driver)));
            if let Some((_, longest_idle)) = idle.min_by_key(|(since, _)| *since) {
                longest_idle.feed(Input::Release);
            }
            sleep(TICK).await;
        }
    }

    /// Keeps the relays' time until `stop`. It then lets running calls finish, and ends the connections.
    pub(super) async fn run(self: Arc<Self>, stop: impl Future<Output = ()>) {
        tokio::select! {
            () = stop => {}
            () = async { loop { self.tick().await } } => {}
        }
        self.is_stopping.store(true, Ordering::Relaxed);
        self.tell_all(|| Input::Stop);
        while !self.all().iter().all(|driver| driver.is_at_rest()) {
            self.tick().await;
        }
        self.drivers.lock().clear();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn tick(&self) {
        self.tell_all(|| Input::Tick);
        self.drivers
            .lock()
            .retain(|_, driver| Arc::strong_count(driver) > 1 || !driver.is_at_rest());
        sleep(TICK).await;
    }
}
