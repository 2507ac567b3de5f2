//! Whether scopes overlap, and whether a session's subject may be in one.

use std::collections::HashSet;

use macp_types::gate::PolicyScope;

const KEYS: [&str; 3] = ["taskType", "tenantRef", "toolRef"];

/// Whether some action is in both scopes.
pub(super) fn overlap(one: &PolicyScope, other: &PolicyScope) -> bool {
    one.lists().into_iter().zip(other.lists()).all(|(one, other)| intersect(one, other))
}

/// Whether some name is matched by both lists.
pub(super) fn intersect(one: &[String], other: &[String]) -> bool {
    meets(one, &other.iter().cloned().collect())
        || (!one.is_empty() && PolicyScope::matches(other, PolicyScope::ANY))
}

/// Whether `list` matches any of `names`. Both can be long, so it takes a set.
fn meets(list: &[String], names: &HashSet<String>) -> bool {
    !names.is_empty()
        && (PolicyScope::matches(list, PolicyScope::ANY)
            || list.iter().any(|name| names.contains(name)))
}

/// The task types, tenants and tools that a text names. One that repeats a key names several.
#[derive(Default)]
pub(super) struct Named([HashSet<String>; 3]);

impl Named {
    /// What a lenient JSON parser might take `subject` to name. Being a little wrong must not get an
    /// action past the gate: it is gated, and then refused for what is wrong with it. So this looks
    /// only at strings and brackets, and passes over NaN, stray commas and the zeros of UTF-16.
    pub(super) fn in_subject(subject: &[u8]) -> Self {
        let mut bytes = subject
            .iter()
            .copied()
            .filter(|byte| *byte != 0)
            .skip_while(|byte| !byte.is_ascii_graphic());
        let (mut named, mut depth) = (Self::default(), usize::from(bytes.next() == Some(b'{')));
        let (mut last, mut key) = (None, None::<String>);
        while depth > 0
            && let Some(byte) = bytes.next()
        {
            match byte {
                b'"' => {
                    last = string(&mut bytes).filter(|_| depth == 1);
                    let slot = key.take().and_then(|key| {
                        KEYS.iter().zip(&mut named.0).find(|(known, _)| **known == key)
                    });
                    if let Some((_, values)) = slot {
                        values.extend(last.clone());
                    }
                }
                b':' => key = last.take(),
                b',' => key = None,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        named
    }

    pub(super) fn is_in(&self, scope: &PolicyScope) -> bool {
        scope.lists().iter().zip(&self.0).all(|(list, names)| meets(list, names))
    }
}

/// Reads past the rest of a string, whose opening quote has been read.
fn string(bytes: &mut impl Iterator<Item = u8>) -> Option<String> {
    let mut literal = vec![b'"'];
    loop {
        let byte = bytes.next()?;
        literal.push(byte);
        match byte {
            b'"' => return serde_json::from_slice(&literal).ok(),
            b'\\' => literal.extend(bytes.next()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_elsewhere_does_not_hide_what_a_subject_names() {
        let one = |name: &str| vec![name.to_owned()];
        let mut scope = PolicyScope::default();
        (scope.task_types, scope.tenant_refs, scope.tool_refs) =
            (one("refund"), one("*"), one("pay"));
        let is_in = |bytes: &[u8]| Named::in_subject(bytes).is_in(&scope);
        let names = r#""taskType": "refund", "tenantRef": "acme", "tool\u0052ef": "pay"}"#;
        for opening in
            ["\u{feff} {", r#"{"n": NaN,"#, r#"{"\ud800": 1,,"#, r#"{"a": [{"b": "\"}]"}],"#]
        {
            let text = format!("{opening}{names}");
            let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            assert!(is_in(text.as_bytes()) && is_in(&wide), "{text}");
        }
        for opening in ["prose {", r#"{"quoted": {"#, "{} {"] {
            assert!(!is_in(format!("{opening}{names}").as_bytes()), "{opening}");
        }
        assert!(!is_in(br#"{"taskType": 1, "refund": 1, "tenantRef": "a", "toolRef": "pay"}"#));
    }
}
