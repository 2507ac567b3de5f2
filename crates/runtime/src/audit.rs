//! Checking a whole store: every record of every stream.

use futures_util::{StreamExt, stream};
use macp_modes::Modes;
use macp_policy::gate::Decision;

use crate::{
    kernel::Session,
    log::{Damage, Event, Head, Record, StreamId},
    store::{Store, StoreError},
};

const STREAMS_AT_ONCE: usize = 8;
/// More would only say the same.
const MAX_FAULTS: usize = 1000;

/// What a check of a store found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    pub streams: u64,
    pub records: u64,
    /// Each says where it is. There are none in a sound store.
    pub faults: Vec<String>,
}

/// Checks each stream's hash chain, and that its records add up to a session or a decision.
///
/// `progress` is told of each stream that has been read.
pub async fn audit(
    store: &dyn Store,
    modes: &Modes,
    mut progress: impl FnMut(),
) -> Result<Audit, StoreError> {
    let mut audit = Audit { faults: store.audit().await?, ..Audit::default() };
    let mut after = StreamId::new("");
    while audit.faults.len() < MAX_FAULTS {
        let names = store.streams(&after, 1024).await?;
        let Some(last) = names.last() else { break };
        after = last.clone();
        let mut checks =
            stream::iter(names).map(|name| check(store, modes, name)).buffered(STREAMS_AT_ONCE);
        while let Some(outcome) = checks.next().await {
            audit.streams += 1;
            match outcome {
                Ok(records) => audit.records += records,
                Err(fault) => audit.faults.push(fault),
            }
            progress();
        }
    }
    Ok(audit)
}

async fn check(store: &dyn Store, modes: &Modes, name: StreamId) -> Result<u64, String> {
    let (mut session, mut decision) = (None, None);
    if name.session_id().is_some() {
        fold(store, name, |_, record| Session::apply(&mut session, &record, modes)).await
    } else if name.decision_id().is_some() {
        fold(store, name, |_, record| Decision::apply(&mut decision, Record::into(record))).await
    } else {
        // Nothing is ever discarded from a registry.
        let mut expected = 1..;
        fold(store, name, |head, _: Record<Unread>| {
            if expected.next() == Some(head.position()) { Ok(()) } else { Err("is out of place") }
        })
        .await
    }
}

/// Counts the records.
async fn fold<E: Event>(
    store: &dyn Store,
    name: StreamId,
    mut apply: impl FnMut(&Head, Record<E>) -> Result<(), &'static str>,
) -> Result<u64, String> {
    let (mut head, mut records) = (Head::start(name), 0);
    loop {
        let page = store.read(head.stream(), head.position()).await;
        let page =
            page.map_err(|error| format!("stream {} cannot be read: {error}", head.stream()))?;
        records += page.records.len() as u64;
        let more: Result<_, Damage> = page
            .open(&mut head, |head, record| apply(head, record).map_err(|it| head.damage_here(it)));
        match more.map_err(|it| it.to_string())? {
            true => {}
            false if records == 0 => return Err(head.damage_ahead("is missing").to_string()),
            false => return Ok(records),
        }
    }
}

/// An event of which only the bytes are checked.
struct Unread;

impl Event for Unread {
    fn to_bytes(&self) -> Vec<u8> {
        Vec::new()
    }

    fn from_bytes(_: &[u8]) -> Option<Self> {
        Some(Self)
    }
}
