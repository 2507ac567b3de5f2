use super::Fault;

/// The events of one kind of stream, as they are stored.
pub(crate) trait Event: Sized {
    fn to_bytes(&self) -> Vec<u8>;

    fn from_bytes(bytes: &[u8]) -> Result<Self, Fault>;
}

/// For reading a stream's chain without its events.
impl Event for () {
    fn to_bytes(&self) -> Vec<u8> {
        Vec::new()
    }

    fn from_bytes(_: &[u8]) -> Result<Self, Fault> {
        Ok(())
    }
}

/// Declares an [`Event`] enum that is stored as a protobuf `oneof`. Its tags are part of the store's
/// format, and are never reused.
macro_rules! event_enum {
    ($(#[$meta:meta])* $visibility:vis enum $name:ident { $($(#[$doc:meta])* $variant:ident($payload:ty) = $tag:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $visibility enum $name {
            $($(#[$doc])* $variant($payload),)*
        }

        impl $crate::log::Event for $name {
            fn to_bytes(&self) -> Vec<u8> {
                use prost::encoding::message;
                match self {
                    $(Self::$variant(payload) => {
                        let mut bytes = Vec::with_capacity(message::encoded_len($tag, payload));
                        message::encode($tag, payload, &mut bytes);
                        bytes
                    })*
                }
            }

            fn from_bytes(mut bytes: &[u8]) -> Result<Self, $crate::log::Fault> {
                use $crate::log::Fault::{NewerRelease, Undecodable};
                match prost::encoding::decode_key(&mut bytes).map_err(|_| Undecodable)?.0 {
                    $($tag => prost::Message::decode_length_delimited(bytes).map(Self::$variant).map_err(|_| Undecodable),)*
                    _ => Err(NewerRelease),
                }
            }
        }
    };
}

pub(crate) use event_enum;
