//! Streams that do not depend on their client to finish a step.
//!
//! A transport stops polling when its client stops reading, and may do so halfway to the next item.
//! That step could be holding a session's lock or a connection to the store, and would keep it.

use futures_util::{Stream, StreamExt, future::poll_immediate, stream};
use macp_types::{Refusal, refuse};
use tokio_util::task::AbortOnDropHandle;

/// Makes each item when it is asked for, as a [`driven_step`].
pub(crate) fn driven<T: Send + 'static>(
    items: impl Stream<Item = Result<T, Refusal>> + Send + 'static,
) -> impl Stream<Item = Result<T, Refusal>> {
    stream::try_unfold(items.boxed(), |mut items| {
        driven_step(async move { Ok(items.next().await.transpose()?.map(|item| (item, items))) })
    })
}

/// Runs one step here if it need not wait, and otherwise in a task of its own.
pub(crate) async fn driven_step<T: Send + 'static>(
    step: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Refusal> {
    let mut step = Box::pin(step);
    match poll_immediate(&mut step).await {
        Some(outcome) => outcome,
        None => AbortOnDropHandle::new(tokio::spawn(step))
            .await
            .map_err(|_| refuse!(InternalError, "the stream was cut short"))?,
    }
}
