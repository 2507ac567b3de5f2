//! Checkpoints as signed notes, and the keys that verify them.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use sha2::{Digest, Sha256};

use super::{TreeHead, tree::MAX_SIZE};
use crate::signing::{PublicKey, Signer};

/// There is room for the 16 signatures of 5 kB that a verifier must accept.
pub const MAX_NOTE_BYTES: usize = 128 * 1024;

/// Each one that names a trusted key costs a verification.
const MAX_SIGNATURES: usize = 100;
const SIGNATURE_PREFIX: &str = "\u{2014} ";
/// The type of an Ed25519 key.
const ED25519: u8 = 1;

type KeyId = [u8; 4];

/// Why a note or a key cannot be used. It completes "the note ..." or "the key ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoteError {
    #[error("is cut short: it does not end in a whole signature")]
    Cut,
    #[error("is damaged: {0}")]
    Damaged(&'static str),
    #[error("is foreign: no trusted key has signed it")]
    Foreign,
}

use NoteError::{Cut, Damaged, Foreign};

/// What a log says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The name of the log. Every tree of one origin extends the smaller ones.
    pub origin: String,
    pub tree: TreeHead,
}

/// A checkpoint with its signatures, none of which has been checked yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedCheckpoint {
    claimed: Checkpoint,
    /// What is signed. It may have lines after the checkpoint's three.
    text: String,
    signatures: Vec<Signature>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Signature {
    name: String,
    key_id: KeyId,
    bytes: Vec<u8>,
}

/// A public key under a name, written as `name+id+key`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VerifierKey {
    pub name: String,
    pub key: PublicKey,
}

impl Checkpoint {
    /// The origin also names the key that signs, so it must hold no space and no `+`.
    pub fn new(origin: impl Into<String>, tree: TreeHead) -> Self {
        Self { origin: origin.into(), tree }
    }

    pub fn sign(self, signer: &Signer) -> SignedCheckpoint {
        let text = format!("{}\n{}\n{}\n", self.origin, self.tree.size, self.tree.root);
        let signature = Signature {
            name: self.origin.clone(),
            key_id: key_id(&self.origin, signer.public_key()),
            bytes: signer.sign_bytes(text.as_bytes()).into(),
        };
        SignedCheckpoint { claimed: self, text, signatures: vec![signature] }
    }
}

impl SignedCheckpoint {
    /// The checkpoint, if one of `keys` has signed it under the name of its origin. The signatures of
    /// others, such as witnesses, are passed over.
    pub fn verify(
        &self,
        keys: impl IntoIterator<Item = PublicKey>,
    ) -> Result<Checkpoint, NoteError> {
        let (origin, mut outcome) = (&self.claimed.origin, Err(Foreign));
        for key in keys {
            let by_key = |signature: &&Signature| signature.key_id == key_id(&signature.name, key);
            for signature in self.signatures.iter().filter(by_key) {
                if !key.has_signed(self.text.as_bytes(), &signature.bytes) {
                    return Err(Damaged("its signature does not match its text"));
                }
                if signature.name == *origin {
                    outcome = Ok(self.claimed.clone());
                }
            }
        }
        outcome
    }

    /// What it says, which anybody could have written.
    pub fn unverified(&self) -> &Checkpoint {
        &self.claimed
    }
}

/// It also reads a note that an editor has saved, with a byte order mark, CRLF or other space at its end.
impl FromStr for SignedCheckpoint {
    type Err = NoteError;

    fn from_str(note: &str) -> Result<Self, NoteError> {
        if note.len() > MAX_NOTE_BYTES {
            return Err(Damaged("it is longer than 128 KiB"));
        }
        let note = note.trim_start_matches('\u{feff}').trim_end().replace("\r\n", "\n");
        if note.contains(|letter: char| letter < ' ' && letter != '\n') {
            return Err(Damaged("it holds a control character"));
        }
        let Some((text, signatures)) = note.rsplit_once("\n\n") else {
            let is_whole = note.contains(SIGNATURE_PREFIX) || note.lines().count() > 3;
            return Err(if is_whole {
                Damaged("no empty line parts its text from a signature")
            } else {
                Cut
            });
        };
        if signatures.lines().count() > MAX_SIGNATURES {
            return Err(Damaged("it has more than 100 signatures"));
        }
        let claimed = checkpoint(text)?;
        let signatures = signatures.lines().map(|line| signature(line, &claimed.origin));
        let signatures = signatures.collect::<Result<_, _>>()?;
        Ok(Self { claimed, text: format!("{text}\n"), signatures })
    }
}

fn checkpoint(text: &str) -> Result<Checkpoint, NoteError> {
    let lines: Vec<_> = text.split('\n').collect();
    let (&[origin, size, root, ..], false) = (lines.as_slice(), lines.contains(&"")) else {
        return Err(Damaged("its text is not an origin, a size and a root hash, each on a line"));
    };
    let is_as_written = |number: &u64| *number <= MAX_SIZE && number.to_string() == size;
    let size = size.parse().ok().filter(is_as_written);
    let size = size.ok_or(Damaged("its second line is not the size of a tree"))?;
    let root = root.parse().map_err(|_| Damaged("its third line is not a root hash"))?;
    Ok(Checkpoint::new(origin, TreeHead { size, root }))
}

fn signature(line: &str, origin: &str) -> Result<Signature, NoteError> {
    /// A key's id and an Ed25519 signature, in base64.
    const OWN_LENGTH: usize = 92;
    let malformed = Damaged("a line after its text is not a signature");
    let line = line.strip_prefix(SIGNATURE_PREFIX.trim_end()).ok_or(malformed)?;
    let (name, encoded) =
        line.strip_prefix(' ').and_then(|rest| rest.split_once(' ')).ok_or(Cut)?;
    if name == origin && encoded.len() < OWN_LENGTH {
        return Err(Cut);
    }
    let decoded = BASE64.decode(encoded).map_err(|_| malformed)?;
    match decoded.split_first_chunk() {
        Some((key_id, bytes)) if is_name(name) && !bytes.is_empty() => {
            Ok(Signature { name: name.to_owned(), key_id: *key_id, bytes: bytes.to_vec() })
        }
        _ => Err(malformed),
    }
}

impl fmt::Display for SignedCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        self.signatures.iter().try_for_each(|Signature { name, key_id, bytes }| {
            writeln!(f, "{SIGNATURE_PREFIX}{name} {}", BASE64.encode([&key_id[..], bytes].concat()))
        })
    }
}

impl VerifierKey {
    pub fn new(name: impl Into<String>, key: PublicKey) -> Self {
        Self { name: name.into(), key }
    }
}

impl FromStr for VerifierKey {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let read = || {
            let (name, rest) = text.trim_start_matches('\u{feff}').trim().split_once('+')?;
            let (id, key) = rest.split_once('+')?;
            let key = PublicKey::from_bytes(BASE64.decode(key).ok()?.strip_prefix(&[ED25519])?)?;
            let is_sound = is_name(name) && id == hex::encode(key_id(name, key));
            is_sound.then(|| Self::new(name, key))
        };
        read().ok_or(Damaged("it is not a name, a key's id and that Ed25519 key, joined by `+`"))
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let typed = [&[ED25519][..], self.key.as_bytes()].concat();
        let id = hex::encode(key_id(&self.name, self.key));
        write!(f, "{}+{id}+{}", self.name, BASE64.encode(typed))
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|letter: char| letter.is_whitespace() || letter == '+')
}

fn key_id(name: &str, key: PublicKey) -> KeyId {
    let hasher = Sha256::new_with_prefix(name).chain_update([b'\n', ED25519]);
    hasher.chain_update(key.as_bytes()).finalize().first_chunk().copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tlog::Hash;

    fn signer(seed: u8) -> Signer {
        Signer::from_seed("", &[seed; 32])
    }

    fn sample() -> (Checkpoint, String) {
        let checkpoint = Checkpoint::new("log/1", TreeHead { size: 70, root: Hash::of_leaf(b"") });
        (checkpoint.clone(), checkpoint.sign(&signer(1)).to_string())
    }

    fn open(note: &str) -> Result<Checkpoint, NoteError> {
        note.parse::<SignedCheckpoint>()?.verify([signer(1).public_key()])
    }

    #[test]
    fn a_note_survives_an_editor_and_a_witness() {
        let (checkpoint, note) = sample();
        for saved in [
            note.clone(),
            format!("\u{feff}{}", note.replace('\n', "\r\n")),
            note.trim_end().to_owned(),
            format!("{note}\n\n"),
            format!("{note}\u{2014} witness.example AAAAAAE=\n"),
        ] {
            assert_eq!(open(&saved), Ok(checkpoint.clone()), "{saved:?}");
        }
    }

    #[test]
    fn a_note_that_is_cut_anywhere_is_called_cut() {
        let (_, note) = sample();
        for (end, _) in note.trim_end().char_indices() {
            assert_eq!(open(note.split_at(end).0), Err(Cut), "{end}");
        }
    }

    #[test]
    fn no_changed_letter_goes_unnoticed() {
        let (_, note) = sample();
        for (place, letter) in note.char_indices() {
            let mut changed = note.clone();
            let other = if letter == '1' { "2" } else { "1" };
            changed.replace_range(place..place + letter.len_utf8(), other);
            assert!(open(&changed).is_err(), "{changed}");
        }
        for size in ["71", "070", "+70", "18446744073709551615"] {
            assert!(matches!(
                open(&note.replace("\n70\n", &format!("\n{size}\n"))),
                Err(Damaged(_))
            ));
        }
    }

    #[test]
    fn another_signers_note_is_foreign() {
        assert_eq!(open(&sample().0.sign(&signer(2)).to_string()), Err(Foreign));
    }

    #[test]
    fn a_key_reads_back_only_under_its_own_name() {
        let key = VerifierKey::new("log/1", signer(1).public_key());
        assert_eq!(format!("\u{feff}{key}\r\n").parse(), Ok(key.clone()));
        assert!(key.to_string().replace("log/1", "log/2").parse::<VerifierKey>().is_err());
    }
}
