//! How records become stored bytes, and how those are checked on the way back.

use macp_types::{AgentId, Timestamp};
use prost::Message;
use sha2::{Digest, Sha256};

use super::{Actor, Event, Fault, Record, StreamId, Unreadable};

/// SHA-256.
pub type Hash = [u8; 32];

/// A record as a store holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sealed {
    /// Counted from 1.
    pub position: u64,
    /// Covers the stream's name, the position and the body, which holds the previous hash.
    pub hash: Hash,
    pub body: Vec<u8>,
}

impl Sealed {
    /// The record of `stream` that has this position and body.
    pub(crate) fn new(stream: &StreamId, position: u64, body: Vec<u8>) -> Self {
        Self { position, hash: hash_of(stream, position, &body), body }
    }
}

#[derive(Message)]
struct Body {
    /// Empty in a stream's first record.
    #[prost(bytes, tag = 1)]
    previous_hash: Vec<u8>,
    #[prost(int64, tag = 2)]
    at_unix_ms: i64,
    /// Empty for the server.
    #[prost(string, tag = 3)]
    sender: String,
    /// Empty when it is the sender.
    #[prost(string, tag = 4)]
    person: String,
    #[prost(bytes, tag = 5)]
    event: Vec<u8>,
}

/// The place in a stream up to which records have been written or read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    stream: StreamId,
    position: u64,
    hash: Option<Hash>,
    at: Timestamp,
}

impl Head {
    /// Before the first record.
    pub(crate) fn start(stream: StreamId) -> Self {
        Self::after(stream, 0)
    }

    /// For reading from the middle, where the link to the record before cannot be checked.
    pub(crate) fn after(stream: StreamId, position: u64) -> Self {
        Self { stream, position, hash: None, at: Timestamp::MIN }
    }

    pub(crate) fn stream(&self) -> &StreamId {
        &self.stream
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// That of the record just passed.
    pub(crate) fn hash(&self) -> Option<Hash> {
        self.hash
    }

    /// The time for the next record: the clock's, unless the clock has gone backwards.
    pub(crate) fn now(&self, clock: Timestamp) -> Timestamp {
        clock.max(self.at)
    }

    /// Chains `record` on, and moves past it.
    pub(crate) fn seal(&mut self, record: &Record<impl Event>) -> Sealed {
        let actor = record.actor.as_ref();
        let person = actor.filter(|actor| actor.person != actor.sender);
        let body = Body {
            previous_hash: self.hash.map(Vec::from).unwrap_or_default(),
            at_unix_ms: record.at.0,
            sender: actor.map(|actor| actor.sender.to_string()).unwrap_or_default(),
            person: person.map(|actor| actor.person.to_string()).unwrap_or_default(),
            event: record.event.to_bytes(),
        }
        .encode_to_vec();
        let sealed = Sealed::new(&self.stream, self.position + 1, body);
        self.advance(sealed.hash, record.at);
        sealed
    }

    /// Checks that `sealed` is the next record, intact, and moves past it.
    pub(crate) fn open<E: Event>(&mut self, sealed: &Sealed) -> Result<Record<E>, Unreadable> {
        if sealed.position != self.position + 1 {
            return Err(self.fault_ahead(Fault::Missing));
        }
        if sealed.hash != hash_of(&self.stream, sealed.position, &sealed.body) {
            return Err(self.fault_ahead(Fault::WrongHash));
        }
        let body = Body::decode(sealed.body.as_slice())
            .map_err(|_| self.fault_ahead(Fault::Undecodable))?;
        if self.hash.is_some_and(|hash| hash != *body.previous_hash) {
            return Err(self.fault_ahead(Fault::BrokenChain));
        }
        let event = E::from_bytes(&body.event).map_err(|fault| self.fault_ahead(fault))?;
        let actor = (!body.sender.is_empty()).then(|| {
            let sender = AgentId::new(body.sender);
            let person =
                if body.person.is_empty() { sender.clone() } else { AgentId::new(body.person) };
            Actor { sender, person }
        });
        let at = Timestamp(body.at_unix_ms);
        self.advance(sealed.hash, at);
        Ok(Record { at, actor, event })
    }

    /// The same for a record on its own, as the feed gives them.
    pub(crate) fn open_alone<E: Event>(
        stream: &StreamId,
        sealed: &Sealed,
    ) -> Result<Record<E>, Unreadable> {
        Self::after(stream.clone(), sealed.position.saturating_sub(1)).open(sealed)
    }

    /// A fault in the record that comes next.
    pub(crate) fn fault_ahead(&self, fault: Fault) -> Unreadable {
        Unreadable { stream: self.stream.clone(), position: self.position + 1, fault }
    }

    /// A fault in the record just passed.
    pub(crate) fn fault_here(&self, fault: Fault) -> Unreadable {
        Unreadable { stream: self.stream.clone(), position: self.position, fault }
    }

    fn advance(&mut self, hash: Hash, at: Timestamp) {
        (self.position, self.hash, self.at) = (self.position + 1, Some(hash), at);
    }
}

fn hash_of(stream: &StreamId, position: u64, body: &[u8]) -> Hash {
    let name = stream.as_str();
    Sha256::new_with_prefix("macp-log/1")
        .chain_update((name.len() as u64).to_be_bytes())
        .chain_update(name)
        .chain_update(position.to_be_bytes())
        .chain_update(body)
        .finalize()
        .into()
}
