//! `macp mcp`: the gateway on stdin and stdout, between a desktop host and one tool server.

use std::{io, sync::Arc, time::Duration};

use macp_types::{AgentId, gate::Actor};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::Semaphore,
    task::JoinHandle,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{
    driver::{Caller, Pending, Session},
    gate::Gate,
    hub::Hub,
    outlet::{self, Inlet, Outlet},
    relay::{Input, Outgoing, Setting},
    settings::{Address, Rules},
    upstream::Intake,
    wire::{Greeting, Message, Method, Object, RpcError},
};
use crate::{
    budget::Budget,
    client,
    keys::{self, Keys},
};

/// For messages that the host has yet to read.
const BUFFER_BYTES: usize = 64 * 1024 * 1024;
/// A host needs one for each set of capabilities that it sends, which is seldom more than one.
const MAX_CHILDREN: usize = 8;
/// Once the host has gone, running calls have this long to end and to have their outcomes recorded.
const DRAIN: Duration = Duration::from_secs(5);

/// One client on a pair of streams.
pub(super) struct Host {
    hub: Arc<Hub>,
    pub(super) gate: Arc<dyn Gate>,
    outlet: Outlet,
    session: Option<Session>,
    pending: Vec<Pending>,
    /// Requests that are over are cleared out once there are this many.
    sweep_at: usize,
    stop: CancellationToken,
    running: JoinHandle<()>,
}

/// Serves until stdin ends, or until `stop`. A decision's page is at `decisions_url` and its id.
pub(crate) async fn run(
    rules: Rules,
    address: Address,
    gate: client::Gate,
    decisions_url: String,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (mut host, inlet) = Host::new(rules, address, Arc::new(gate), decisions_url)?;
    let writing = tokio::spawn(write(inlet));
    let outcome = tokio::select! { outcome = read(&mut host) => outcome, () = stop => Ok(()) };
    host.leave().await;
    let _ = timeout(DRAIN, writing).await;
    Ok(outcome?)
}

impl Host {
    pub(super) fn new(
        rules: Rules,
        address: Address,
        gate: Arc<dyn Gate>,
        decisions_url: String,
    ) -> anyhow::Result<(Self, Inlet)> {
        // Further rounds come back to this very process, so any key will do.
        let key = Arc::new(Keys::from_secrets(&keys::random()?, &keys::random()?)?);
        let hub =
            Hub::new(Setting { rules, decisions_url, key, idle_ms: None }, address, MAX_CHILDREN)?;
        let (outlet, inlet) = outlet::channel(Budget::of_bytes(BUFFER_BYTES), None);
        let stop = CancellationToken::new();
        let running = tokio::spawn(hub.clone().run(stop.clone().cancelled_owned()));
        Ok((
            Self {
                hub,
                gate,
                outlet,
                session: None,
                pending: Vec::new(),
                sweep_at: 0,
                stop,
                running,
            },
            inlet,
        ))
    }

    /// What is held never runs, and a stateless call is cancelled. A session's running calls may
    /// finish, and then the tool server is ended.
    pub(super) async fn leave(mut self) {
        self.pending.clear();
        self.stop.cancel();
        let _ = timeout(DRAIN, self.running).await;
    }

    pub(super) fn receive(&mut self, message: Message) {
        let id = message.id.clone();
        if let Err(error) = self.route(message) {
            self.respond(&Message::error(id, &error));
        }
    }

    fn respond(&self, response: &Message) {
        let _ = self.outlet.send(Outgoing::last(response));
    }

    fn route(&mut self, message: Message) -> Result<(), RpcError> {
        // The gate knows who is asking from its token.
        let actor = &Actor { sender: AgentId::new("host"), person: AgentId::new("host") };
        let (driver, session) = if !message.is_request() {
            let session = self.session.as_ref().map(|session| session.id);
            self.hub.tell_all(|| Input::FromCaller(session, message.clone()));
            return Ok(());
        } else if message.is(Method::Ping.name()) && !Greeting::is_in(&message) {
            // A host may send it before `initialize`.
            self.respond(&Message::result(message.id, &Object::default()));
            return Ok(());
        } else if Greeting::is_in(&message) || message.is(Method::Discover.name()) {
            (self.hub.driver_for(actor, &message, || Ok(()))?, None)
        } else {
            if message.is(Method::Initialize.name()) {
                self.session
                    .insert(self.hub.begin_session(actor, &message)?)
                    .stream_to(self.outlet.clone());
            }
            let session = self.session.as_ref().ok_or_else(|| {
                RpcError::request("send `initialize` first, or the `_meta` of 2026-07-28")
            })?;
            (session.driver.clone(), Some(session.id))
        };
        if self.pending.len() >= self.sweep_at {
            self.pending.retain(|pending| !pending.is_over());
            self.sweep_at = 2 * self.pending.len() + 1;
        }
        let caller = Caller {
            gate: self.gate.clone(),
            outlet: self.outlet.clone(),
            on_end: Box::new(|_| ()),
        };
        self.pending.push(driver.request(session, message, None, caller));
        Ok(())
    }
}

async fn read(host: &mut Host) -> io::Result<()> {
    let (mut stdin, turn) = (BufReader::new(tokio::io::stdin()), Semaphore::new(1));
    loop {
        let mut line = Intake::new(&turn);
        let unreadable =
            |cause: String| Message::error(None, &RpcError::new(RpcError::PARSE, cause));
        match line.add_line(&mut stdin).await {
            Ok(false) => return Ok(()),
            Ok(true) => match str::from_utf8(&line.bytes)
                .map(|text| text.trim_start_matches('\u{feff}').trim())
            {
                Ok("") => {}
                Ok(text) => match Message::parse_strictly(text) {
                    Ok(message) => host.receive(message),
                    Err(refusal) => host.respond(&refusal),
                },
                Err(_) => host.respond(&unreadable("the message is not UTF-8".to_owned())),
            },
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                host.respond(&unreadable(error.to_string()));
                skip_line(&mut stdin).await?;
            }
            Err(error) => return Err(error),
        }
    }
}

async fn skip_line(reader: &mut (impl AsyncBufRead + Unpin)) -> io::Result<()> {
    loop {
        let buffer = reader.fill_buf().await?;
        let (length, end) = (buffer.len(), buffer.iter().position(|byte| *byte == b'\n'));
        reader.consume(end.map_or(length, |end| end + 1));
        if length == 0 || end.is_some() {
            return Ok(());
        }
    }
}

async fn write(mut inlet: Inlet) -> io::Result<()> {
    let mut stdout = tokio::io::stdout();
    while let Some(Outgoing { line, .. }) = inlet.next().await {
        stdout.write_all((line + "\n").as_bytes()).await?;
        stdout.flush().await?;
    }
    Ok(())
}
