//! Protobuf over gRPC, where a malformed message earns the protocol's code and not a bare status.

use std::marker::PhantomData;

use macp_types::{Refusal, refuse};
use prost::Message;
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

use super::status;

/// Sends `Out` and receives `In`.
pub(crate) struct Protobuf<Out, In>(PhantomData<fn(Out) -> In>);

impl<Out, In> Default for Protobuf<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

/// Each call allocates its buffers, and most messages are small.
fn buffers() -> BufferSettings {
    BufferSettings::new(512, 32 * 1024)
}

impl<Out: Message + 'static, In: Message + Default + 'static> Codec for Protobuf<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Out: Message, In> Encoder for Protobuf<Out, In> {
    type Item = Out;
    type Error = Status;

    fn encode(&mut self, item: Out, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        item.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffers()
    }
}

impl<Out, In: Message + Default> Decoder for Protobuf<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        let malformed = |error| -> Refusal { refuse!(InvalidRequest, "{error}") };
        In::decode(buffer).map(Some).map_err(|error: prost::DecodeError| status(malformed(error)))
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffers()
    }
}
