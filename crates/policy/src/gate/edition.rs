//! The editions of the rules on who may approve, override and review.
//!
//! A server judges every new command by the current edition. The verifier judges a decision's
//! history by the edition that the decision records, so old evidence stays valid.

use macp_types::gate::{Actor, Terms};
use unicode_normalization::UnicodeNormalization;

/// A decision records its edition in front of its fingerprint, where `actionDigest` covers it.
/// `Terms` has no room for another member, and the first release's verifier refuses a bundle that has
/// one, but it takes the fingerprint as any text.
const SECOND_PREFIX: &str = "v2:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edition {
    /// Names compare exactly.
    First,
    /// Names that differ only in case or Unicode form are one person, and a requester cannot close
    /// the review of an override.
    Second,
}

impl Edition {
    pub const CURRENT: Self = Self::Second;

    /// The edition that a decision records, and the keyed hash of its action.
    pub(super) fn of(terms: &Terms) -> (Self, &str) {
        match terms.fingerprint.strip_prefix(SECOND_PREFIX) {
            Some(hash) => (Self::Second, hash),
            None => (Self::First, &terms.fingerprint),
        }
    }

    /// The fingerprint of a new decision.
    pub(super) fn fingerprint(action_hash: &str) -> String {
        [SECOND_PREFIX, action_hash].concat()
    }

    /// Use this only to bar someone. Granting by it would let `Ana` act with the rights of `ana`.
    pub(super) fn is_same_person(self, one: &str, other: &str) -> bool {
        match self {
            Self::First => one == other,
            Self::Second if one.is_ascii() && other.is_ascii() => one.eq_ignore_ascii_case(other),
            Self::Second => person_key(one) == person_key(other),
        }
    }

    /// Whether `name` is the actor's, as sender or as person.
    pub(super) fn names(self, actor: &Actor, name: &str) -> bool {
        self.is_same_person(&actor.sender, name) || self.is_same_person(&actor.person, name)
    }

    pub(super) fn overlap(self, one: &Actor, other: &Actor) -> bool {
        self.names(one, &other.sender) || self.names(one, &other.person)
    }
}

/// The one spelling of all names that differ only in case or Unicode form.
pub fn person_key(name: &str) -> String {
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    // Through upper case, so that `ß` meets `ss`. `ẞ` has no upper case but itself, so lower comes first.
    name.nfkd().collect::<String>().to_lowercase().to_uppercase().to_lowercase().nfkc().collect()
}
