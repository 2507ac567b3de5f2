//! The response of a streaming call.
//!
//! Tonic's own keeps a buffer as large as the largest message for as long as the stream lasts, where
//! no budget can count it. Here each message is a piece of its own, which goes once it is sent.

use std::convert::Infallible;

use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use prost::Message;
use tonic::{Status, body::Body};

use super::{PREFIX_BYTES, Response};
use crate::{api::Call, rpc::status};

/// When the server stops, a stream ends with a status that tells the client to reconnect.
pub(super) fn respond(
    call: &Call,
    items: impl Stream<Item = Result<impl Message, Status>> + Send + 'static,
) -> Response {
    let pieces = items.map(|item| framed(&item?));
    let pieces = match call.admit_stream(pieces, status) {
        Ok(pieces) => pieces.boxed(),
        Err(refusal) => return status(refusal).into_http(),
    };
    let frames = stream::unfold(Some((pieces, call.api.stopping.clone())), |open| async {
        let (mut pieces, stopping) = open?;
        let end = match pieces.next().await {
            Some(Ok(piece)) => return Some((Frame::data(piece), Some((pieces, stopping)))),
            Some(Err(status)) => status,
            None if stopping.is_cancelled() => Status::unavailable("the server is shutting down"),
            None => Status::ok(""),
        };
        let mut trailers = HeaderMap::new();
        // Without a status, the client reports the stream as broken.
        let _ = end.add_header(&mut trailers);
        Some((Frame::trailers(trailers), None))
    });
    let mut response = Response::new(Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

/// A message behind gRPC's prefix: a zero for "not compressed", and its length.
fn framed(message: &impl Message) -> Result<Bytes, Status> {
    let size = message.encoded_len();
    let length =
        u32::try_from(size).map_err(|_| Status::resource_exhausted("the message is too large"))?;
    let mut piece = Vec::with_capacity(PREFIX_BYTES + size);
    piece.push(0);
    piece.extend(length.to_be_bytes());
    message.encode(&mut piece).map_err(|error| Status::internal(error.to_string()))?;
    Ok(piece.into())
}
