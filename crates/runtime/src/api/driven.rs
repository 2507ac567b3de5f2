//! Streams that do not depend on their client to finish a step.

use std::pin::pin;

use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// Makes each item in a task of its own, at most one ahead of the client.
///
/// A transport stops polling when its client stops reading, and may do so halfway to the next item.
/// That step could be holding a session's lock or a connection to the store, and would keep it.
pub(super) fn driven<T: Send + 'static>(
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
