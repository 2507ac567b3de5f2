//! Streams that do not depend on their client to finish a step.
//!
//! A transport stops polling when its client stops reading, and may do so halfway to the next item.
//! That step could be holding a session's lock or a connection to the store, and would keep it.

use std::pin::pin;

use futures_util::{Stream, StreamExt, future::poll_immediate, stream};
use macp_types::{Refusal, refuse};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// Makes each item in a task of its own, at most one ahead of the client.
pub(crate) fn driven<T: Send + 'static>(
    items: impl Stream<Item = T> + Send + 'static,
) -> impl Stream<Item = T> {
    let (sender, mut receiver) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut items = pin!(items);
        while let Ok(room) = sender.reserve().await
            && let Some(item) = items.next().await
        {
            room.send(item);
        }
    }));
    stream::poll_fn(move |context| {
        let _held = &task;
        receiver.poll_recv(context)
    })
}

/// Runs one step here if it need not wait, and otherwise in a task of its own.
///
/// A stream that wraps every step that can hold something need not be [`driven`], and saves a task
/// switch for each item that is at hand. With many subscribers, that is a good part of the delay.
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
