//! What every HTTP skin does at the start and at the end of a request.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    response::{IntoResponse, Response},
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::{
    HeaderValue, StatusCode,
    header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE, RETRY_AFTER},
    request::Parts,
};
use macp_types::{Refusal, refuse};

use crate::{
    api::{Api, Call, Recipient, driven},
    auth::Presented,
    budget::Sender,
    service::gate::Download,
};

/// The call of a request with a bearer token.
pub(super) async fn call(api: &Arc<Api>, head: &Parts) -> Call {
    Call::new(api.clone(), Presented::bearer(&head.headers), head.extensions.get().cloned()).await
}

/// Says who a response is for, and when a request that was over a limit is worth sending again.
pub(crate) fn address(api: &Api, sender: Sender, version: http::Version, response: &mut Response) {
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        let seconds = sender.as_ref().map_or(1, |sender| api.engine.rates.retry_after(sender));
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
        // Otherwise the connections of refused requests would take the place of the ones refused.
        if version < http::Version::HTTP_2 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
    let is_stream = response.body().size_hint().exact().is_none();
    response.extensions_mut().insert(Recipient { sender, is_stream });
}

/// A file's pieces, and then `None`. That tells its end from its being cut short.
type Pieces = BoxStream<'static, Result<Option<String>, Refusal>>;

/// Sends a file as it is written, for as long as `limit` lets it through. If it is not whole, the
/// body ends without its last chunk.
pub(crate) fn download(
    call: &Call,
    download: Download,
    limit: impl FnOnce(Pieces) -> Pieces,
) -> Result<Response, Refusal> {
    let pieces = driven(download.text).map(|piece| piece.map(Some)).chain(stream::iter([Ok(None)]));
    let cut = stream::iter([Err(refuse!(InternalError, "the download was cut short"))]);
    let pieces = call.admit_stream(limit(pieces.boxed()), |refusal| refusal)?.chain(cut);
    let pieces = pieces.scan((), |(), piece| std::future::ready(piece.transpose()));
    let headers = [(CONTENT_TYPE, download.media_type), (CACHE_CONTROL, "no-store")];
    Ok((headers, Body::from_stream(pieces)).into_response())
}
