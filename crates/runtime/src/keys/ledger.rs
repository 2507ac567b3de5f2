//! Which keys a store has been used with, so that a server cannot start with others by mistake.
//!
//! It is only a check. No key is trusted or served because the store names it.

use std::collections::BTreeMap;

use macp_modes::Modes;
use macp_types::{Refusal, ensure, json, signing::PublicKey};
use prost::Message;

use super::{IF_LOST, Keys};
use crate::{
    kernel::{Aggregate, Registry},
    log::{Fault, Record, event_enum},
};

event_enum! {
    pub(crate) enum KeyEvent {
        Adopted(Adopted) = 1,
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Adopted {
    #[prost(string, tag = 1)]
    key_id: String,
    #[prost(string, tag = 2)]
    public_key: String,
    #[prost(string, tag = 3)]
    hashing_fingerprint: String,
    /// The operator accepted the loss of the keys with these ids.
    #[prost(string, repeated, tag = 4)]
    lost: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct KeyLedger {
    /// Public keys by id, each with whether it must still be served.
    signing: BTreeMap<String, (String, bool)>,
    hashing_fingerprint: Option<String>,
}

impl Registry for KeyLedger {
    const STREAM: &str = "registry/keys";
}

impl Aggregate for KeyLedger {
    type Event = KeyEvent;

    fn apply(
        state: &mut Option<Self>,
        _: u64,
        record: &Record<KeyEvent>,
        _: &Modes,
    ) -> Result<(), Fault> {
        let ledger = state.get_or_insert_default();
        let KeyEvent::Adopted(adopted) = record.event.clone();
        for (id, (_, served)) in &mut ledger.signing {
            *served &= !adopted.lost.contains(id);
        }
        ledger.signing.insert(adopted.key_id, (adopted.public_key, true));
        ledger.hashing_fingerprint = Some(adopted.hashing_fingerprint);
        Ok(())
    }
}

impl KeyLedger {
    pub(crate) fn public_keys(&self) -> impl Iterator<Item = PublicKey> {
        self.signing.values().filter_map(|(key, _)| PublicKey::parse(key))
    }

    /// Checks that `keys` can carry on from those used so far, and returns what is new about them.
    pub(crate) fn admit(
        &self,
        keys: &Keys,
        accept_loss: bool,
    ) -> Result<Option<KeyEvent>, Refusal> {
        let hashing_fingerprint = keys.hash("fingerprint", "");
        let same_hashing =
            self.hashing_fingerprint.as_ref().map(|known| *known == hashing_fingerprint);
        ensure!(
            accept_loss || same_hashing != Some(false),
            InternalError,
            "this store was used with other keys than those in MACP_KEYS_DIR; put its own keys in their place {IF_LOST}"
        );
        let mut lost = Vec::new();
        for (id, (recorded, served)) in &self.signing {
            if let Some(key) = keys.public.0.get(id) {
                ensure!(
                    key.encoded() == *recorded,
                    InternalError,
                    "`kid` {} once named another key; choose a new one",
                    id
                );
            } else if *served {
                let jwk = PublicKey::parse(recorded)
                    .map(|key| json::canonical(&key.jwk(id)))
                    .unwrap_or_default();
                ensure!(
                    accept_loss,
                    InternalError,
                    "receipts may have been signed with {jwk}; list that key in MACP_RECEIPT_PUBLIC_KEYS_PATH {IF_LOST}"
                );
                lost.push(id.clone());
            }
        }
        let (key_id, public_key) =
            (keys.signer.key_id().to_owned(), keys.signer.public_key().encoded());
        let known = same_hashing == Some(true)
            && lost.is_empty()
            && self.signing.get(&key_id).is_some_and(|(_, served)| *served);
        Ok((!known).then_some(KeyEvent::Adopted(Adopted {
            key_id,
            public_key,
            hashing_fingerprint,
            lost,
        })))
    }
}
