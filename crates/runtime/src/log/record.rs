use macp_types::{Timestamp, gate::Actor};

/// Something that happened in a stream whose events are of type `E`.
#[derive(Clone, Debug, PartialEq)]
pub struct Record<E> {
    /// The server's time. It never goes backwards within a stream.
    pub at: Timestamp,
    /// Who caused it. Nobody, for what the server does on its own.
    pub actor: Option<Actor>,
    pub event: E,
}

/// The events of one kind of stream, as they are stored.
pub(crate) trait Event: Sized {
    fn to_bytes(&self) -> Vec<u8>;

    /// Nothing for an event that this release does not know.
    fn from_bytes(bytes: &[u8]) -> Option<Self>;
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

            fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
                match prost::encoding::decode_key(&mut bytes).ok()?.0 {
                    $($tag => prost::Message::decode_length_delimited(bytes).ok().map(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

pub(crate) use event_enum;
