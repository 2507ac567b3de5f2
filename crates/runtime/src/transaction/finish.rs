//! Work that must not stop halfway when its caller goes away.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

/// Runs `work` in the caller's task, and in a task of its own if the caller is dropped first.
///
/// An append goes ahead whether or not anyone waits for it. Were the rest abandoned, the record
/// would be in the log but neither applied nor published. Spawning every time would do as well,
/// at the price of two task switches for each message.
pub(super) fn finish<F>(work: F) -> impl Future<Output = F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    Finish(Some(Box::pin(work)))
}

struct Finish<F: Future<Output: Send> + Send + 'static>(Option<Pin<Box<F>>>);

impl<F: Future<Output: Send> + Send + 'static> Future for Finish<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Some(mut work) = self.0.take() else { return Poll::Pending };
        let polled = work.as_mut().poll(context);
        self.0 = polled.is_pending().then_some(work);
        polled
    }
}

impl<F: Future<Output: Send> + Send + 'static> Drop for Finish<F> {
    fn drop(&mut self) {
        if let Some(work) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}
