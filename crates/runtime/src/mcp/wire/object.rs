//! A JSON object whose members stay the text that they came as, unless they are replaced.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::{RawValue, to_raw_value};

pub(crate) type Raw = Box<RawValue>;

/// Of a repeated key, the last is read, and replacing it replaces all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Object(Vec<(String, Raw)>);

impl Object {
    pub(crate) fn of(value: &impl Serialize) -> Self {
        serde_json::from_str(raw(value).get()).unwrap_or_default()
    }

    /// Nothing if it is absent or null.
    pub(crate) fn get(&self, key: &str) -> Option<&RawValue> {
        let (_, value) = self.0.iter().rfind(|(known, _)| known == key)?;
        (value.get() != "null").then_some(value)
    }

    /// Nothing if it is not a `T` either.
    pub(crate) fn read<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Option<T> {
        serde_json::from_str(self.get(key)?.get()).ok()
    }

    /// The member if it is an object, or else an empty one.
    pub(crate) fn object(&self, key: &str) -> Self {
        self.read(key).unwrap_or_default()
    }

    pub(crate) fn take(&mut self, key: &str) -> Option<Raw> {
        let taken = self.0.extract_if(.., |(known, _)| known == key).last();
        taken.map(|(_, value)| value).filter(|value| value.get() != "null")
    }

    pub(crate) fn set(&mut self, key: &str, value: &(impl Serialize + ?Sized)) {
        self.take(key);
        self.0.push((key.to_owned(), raw(value)));
    }

    /// Sets it, or removes it if there is no value.
    pub(crate) fn replace(&mut self, key: &str, value: Option<impl Serialize>) {
        match value {
            Some(value) => self.set(key, &value),
            None => drop(self.take(key)),
        }
    }

    pub(crate) fn with(mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.set(key, value);
        self
    }

    /// Changes a member that is an object, or makes one. One that ends up empty is left out.
    pub(crate) fn edit(&mut self, key: &str, change: impl FnOnce(&mut Self)) {
        let mut inner = self.object(key);
        change(&mut inner);
        self.replace(key, Some(inner).filter(|inner| !inner.is_empty()));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|(key, value)| (key.as_str(), &**value))
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|(key, _)| keeps(key));
    }
}

fn raw(value: &(impl Serialize + ?Sized)) -> Raw {
    to_raw_value(value).unwrap_or_default()
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.members())
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
