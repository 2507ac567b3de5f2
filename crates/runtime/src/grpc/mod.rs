//! The protocol over gRPC.

mod service;
mod session_stream;
mod status;

#[allow(clippy::all, clippy::pedantic, unreachable_pub, rustdoc::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/macp.v1.rs"));
}

use macp_types::{Refusal, refuse};
use tonic::{Request, metadata::MetadataValue};

pub(crate) use service::service;
pub use status::refusal_of;

/// A client for any MACP server.
pub type Client =
    generated::macp_runtime_service_client::MacpRuntimeServiceClient<tonic::transport::Channel>;

/// A request that carries `token` as its credential.
pub fn with_token<T>(token: &str, message: T) -> Result<Request<T>, Refusal> {
    let header = MetadataValue::try_from(format!("Bearer {token}"))
        .map_err(|_| refuse!(Unauthenticated, "the token holds a control character"))?;
    let mut request = Request::new(message);
    request.metadata_mut().insert("authorization", header);
    Ok(request)
}
