//! What an issuer says of someone, in a JWT, an ID token or `UserInfo`.

use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Clone, Debug)]
pub(crate) struct Claims(pub(crate) Map<String, Value>);

/// A claim's name, or a JSON Pointer into the claims.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct ClaimPath(pub(super) String);

const EMAIL: &str = "email";
const EMAIL_VERIFIED: &str = "email_verified";

impl Claims {
    /// An address that is not verified counts as absent, or anyone could take another's name or rights.
    pub(super) fn get(&self, path: &ClaimPath) -> Option<&Value> {
        let (name, below) = path.split();
        let claim = self.0.get(&name).filter(|_| name != EMAIL || !self.has_unverified_email());
        claim?.pointer(below).filter(|value| !value.is_null())
    }

    /// Issuers give several values as a list, or as the keys of an object.
    pub(super) fn values(&self, path: &ClaimPath) -> Vec<Value> {
        match self.get(path) {
            None => Vec::new(),
            Some(Value::Array(items)) => items.clone(),
            Some(Value::Object(members)) => {
                let held = members.iter().filter(|(_, value)| !value.is_null() && **value != false);
                held.map(|(name, _)| name.as_str().into()).collect()
            }
            Some(one) => vec![one.clone()],
        }
    }

    pub(super) fn has_unverified_email(&self) -> bool {
        let verified = self.0.get(EMAIL_VERIFIED);
        self.0.contains_key(EMAIL) && !verified.is_some_and(|it| *it == true || *it == "true")
    }

    /// Adds the claims that these lack. An address and its verification come from the same source.
    pub(crate) fn fill_from(&mut self, Self(mut more): Self) {
        let pair = [EMAIL, EMAIL_VERIFIED];
        let is_whole = pair.iter().all(|name| self.0.contains_key(*name));
        let overruled = if is_whole || !more.contains_key(EMAIL) { &mut more } else { &mut self.0 };
        overruled.retain(|name, _| !pair.contains(&name.as_str()));
        for (name, value) in more {
            self.0.entry(name).or_insert(value);
        }
    }
}

impl ClaimPath {
    pub(super) fn is_email(&self) -> bool {
        self.split().0 == EMAIL
    }

    /// The claim, and a pointer into its value.
    fn split(&self) -> (String, &str) {
        let Some(pointer) = self.0.strip_prefix('/') else { return (self.0.clone(), "") };
        let (first, below) = pointer.split_at(pointer.find('/').unwrap_or(pointer.len()));
        (first.replace("~1", "/").replace("~0", "~"), below)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_source_cannot_verify_the_address_of_another() {
        let claims = |json| Claims(serde_json::from_value(json).unwrap());
        for (token, more, expected) in [
            (json!({ "email": "a" }), json!({ "email_verified": true }), None),
            (json!({ "email_verified": true }), json!({ "email": "b" }), None),
            (json!({ "email": "a" }), json!({ "email": "b", "email_verified": true }), Some("b")),
            (json!({ "email": "a", "email_verified": true }), json!({ "email": "b" }), Some("a")),
        ] {
            let mut token = claims(token);
            token.fill_from(claims(more));
            assert_eq!(token.get(&ClaimPath("/email".into())).and_then(Value::as_str), expected);
        }
    }
}
