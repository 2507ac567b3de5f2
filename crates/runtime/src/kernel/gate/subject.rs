//! Which task type, tenant and tool something names.

use std::{collections::HashSet, fmt};

use macp_types::gate::{Action, PolicyScope};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

const KEYS: [&str; 3] = ["taskType", "tenantRef", "toolRef"];

/// The values under each of the three keys. A document that repeats a key has several.
#[derive(Default)]
pub(super) struct Named([HashSet<String>; 3]);

impl Named {
    pub(super) fn by(action: &Action) -> Self {
        Self(
            [&action.task_type, &action.tenant_ref, &action.tool_ref].map(|it| [it.clone()].into()),
        )
    }

    /// Whatever any JSON parser might take `subject` to name. Being a little wrong must not get an
    /// action past the gate: it is gated, and then refused for what is wrong with it.
    pub(super) fn in_subject(subject: &[u8]) -> Self {
        let (mut named, text) = (Self::default(), String::from_utf8_lossy(subject));
        // What was read before a fault counts.
        let _ = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'))
            .deserialize_map(&mut named);
        named
    }

    pub(super) fn is_in(&self, scope: &PolicyScope) -> bool {
        let covers = |(list, values): (&&[String], &HashSet<String>)| {
            !values.is_empty()
                && list.iter().any(|it| it == PolicyScope::ANY || values.contains(it))
        };
        scope.lists().iter().zip(&self.0).all(covers)
    }
}

impl<'de> Visitor<'de> for &mut Named {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((key, value)) = members.next_entry::<String, &RawValue>()? {
            if let Some((_, values)) =
                KEYS.iter().zip(&mut self.0).find(|(known, _)| **known == key)
            {
                values.extend(serde_json::from_str::<String>(value.get()));
            }
        }
        Ok(())
    }
}
