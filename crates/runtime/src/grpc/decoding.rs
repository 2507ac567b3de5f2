//! Reading a request's messages: gzip, and the limit on their size.

use http::HeaderMap;
use hyper::body::Bytes;
use macp_types::refuse;
use tonic::{Code, Status, Streaming, codec::CompressionEncoding, metadata::MetadataValue};

use crate::{
    api::Call,
    rpc::{Protobuf, Rpc, refusal_of, status},
};

/// Room for the rest of a request whose payload is at the limit.
const ENVELOPE_OVERHEAD: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub(super) struct Decoding {
    encoding: Option<CompressionEncoding>,
    /// The most bytes of one message, as it is sent and once it is inflated.
    pub(super) limit: usize,
}

impl Decoding {
    pub(super) fn of(call: &Call, headers: &HeaderMap) -> Result<Self, Status> {
        let encoding = match headers.get("grpc-encoding").map(http::HeaderValue::as_bytes) {
            None | Some(b"identity") => None,
            Some(b"gzip") => Some(CompressionEncoding::Gzip),
            Some(_) => {
                let mut status =
                    Status::unimplemented("the only compression that this server takes is gzip");
                status
                    .metadata_mut()
                    .insert("grpc-accept-encoding", MetadataValue::from_static("gzip,identity"));
                return Err(status);
            }
        };
        let limit = call.engine().sessions.limits.payload_bytes.saturating_add(ENVELOPE_OVERHEAD);
        Ok(Self { encoding, limit })
    }

    /// For a body that is one compressed message: the size that it gives for itself at its end.
    /// That becomes the limit, so a small body cannot inflate past the memory that is set aside for it.
    pub(super) fn inflating(&mut self, body: &[u8]) -> Option<usize> {
        let size =
            body.last_chunk().filter(|_| self.encoding.is_some() && body.first() == Some(&1))?;
        self.limit = self.limit.min(body.len().max(u32::from_le_bytes(*size) as usize));
        Some(self.limit)
    }

    pub(super) fn messages<R: Rpc>(
        self,
        body: impl hyper::body::Body<Data = Bytes, Error: Into<axum::BoxError>> + Send + 'static,
    ) -> Streaming<R> {
        Streaming::new_request(
            Protobuf::<R::Reply, R>::default(),
            body,
            self.encoding,
            Some(self.limit),
        )
    }
}

/// Gives the protocol's code to the library's own two statuses for a message that is too large.
pub(super) fn explained(found: Status) -> Status {
    let is_too_large = matches!(found.code(), Code::OutOfRange | Code::ResourceExhausted);
    if !is_too_large || refusal_of(&found).is_some() {
        return found;
    }
    status(refuse!(PayloadTooLarge, "the message is larger than MACP_MAX_PAYLOAD_BYTES allows"))
}
