//! The formats of a transparency log: RFC 6962's Merkle tree, and C2SP's `signed-note` and
//! `tlog-checkpoint`. Verifiers that were written for other logs read them too.
//!
//! ```
//! use macp_types::tlog::{Hash, NoteError, SignedCheckpoint, VerifierKey};
//!
//! /// The texts and the proof are what the three routes under `/gate/v1/checkpoint` return.
//! fn only_grew(key: &str, before: &str, now: &str, proof: &[Hash]) -> Result<bool, NoteError> {
//!     let keys = [key.parse::<VerifierKey>()?.key];
//!     let before = before.parse::<SignedCheckpoint>()?.verify(keys)?;
//!     let now = now.parse::<SignedCheckpoint>()?.verify(keys)?;
//!     Ok(now.origin == before.origin && now.tree.extends(&before.tree, proof))
//! }
//! # use macp_types::{signing::Signer, tlog::{Checkpoint, TreeHead}};
//! # let signer = Signer::from_seed("key-1", &[7; 32]);
//! # let key = VerifierKey::new("log", signer.public_key()).to_string();
//! # let (first, second) = (Hash::of_leaf(b"first"), Hash::of_leaf(b"second"));
//! # let note = |size, root| Checkpoint::new("log", TreeHead { size, root }).sign(&signer).to_string();
//! # let (before, now) = (note(1, first), note(2, Hash::of_children(&first, &second)));
//!
//! assert!(only_grew(&key, &before, &now, &[second])?);
//! assert!(!only_grew(&key, &now, &before, &[second])?);
//! # Ok::<(), NoteError>(())
//! ```

mod note;
mod tree;

pub use note::{Checkpoint, MAX_NOTE_BYTES, NoteError, SignedCheckpoint, VerifierKey};
pub use tree::{Hash, TreeHead};
