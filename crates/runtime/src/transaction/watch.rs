//! Tokio's `watch` channel, but receivers wake in the order in which they began to wait. Tokio's own
//! order is random, so with it a seed would not repeat its simulation.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use tokio::sync::{Notify, watch};

#[derive(Default)]
pub(crate) struct Sender<T> {
    value: watch::Sender<T>,
    /// Declared last, so that the channel is closed by the time that it wakes everyone.
    waiting: Waiting,
}

#[derive(Default)]
struct Waiting(Arc<Notify>);

/// All but waiting is done by the Tokio receiver that it derefs to.
pub(crate) struct Receiver<T> {
    value: watch::Receiver<T>,
    waiting: Arc<Notify>,
}

impl<T> Sender<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: watch::Sender::new(value), waiting: Waiting::default() }
    }

    pub(crate) fn subscribe(&self) -> Receiver<T> {
        Receiver { value: self.value.subscribe(), waiting: self.waiting.0.clone() }
    }

    pub(crate) fn borrow(&self) -> watch::Ref<'_, T> {
        self.value.borrow()
    }

    pub(crate) fn receiver_count(&self) -> usize {
        self.value.receiver_count()
    }

    pub(crate) fn send(&self, value: T) {
        self.value.send_replace(value);
        self.waiting.0.notify_waiters();
    }

    /// `modify` says whether it has changed anything.
    pub(crate) fn send_if_modified(&self, modify: impl FnOnce(&mut T) -> bool) {
        if self.value.send_if_modified(modify) {
            self.waiting.0.notify_waiters();
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

impl<T> Receiver<T> {
    /// Waits for a value that has not been seen, and marks it as seen. It gives nothing once the
    /// sender has gone. Safe to cancel.
    pub(crate) async fn changed(&mut self) -> Option<()> {
        loop {
            // Made before looking, so that no change falls between the look and the wait.
            let woken = self.waiting.notified();
            if self.value.has_changed().unwrap_or(true) {
                return self.value.changed().await.ok();
            }
            woken.await;
        }
    }
}

impl<T> Deref for Receiver<T> {
    type Target = watch::Receiver<T>;

    fn deref(&self) -> &Self::Target {
        &self.value
    }
}

impl<T> DerefMut for Receiver<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.value
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::{JoinSet, yield_now};

    use super::*;

    #[tokio::test]
    async fn receivers_wake_in_order_for_a_change_and_for_the_end() {
        let (sender, mut tasks) = (Sender::new(0), JoinSet::new());
        let heard = Arc::new(parking_lot::Mutex::new(Vec::new()));
        for number in 0..20 {
            let (mut receiver, heard) = (sender.subscribe(), heard.clone());
            tasks.spawn(async move {
                while receiver.changed().await.is_some() {
                    heard.lock().push((*receiver.borrow(), number));
                }
            });
        }
        yield_now().await;
        sender.send(1);
        yield_now().await;
        sender.send_if_modified(|_| false);
        yield_now().await;
        drop(sender);
        tasks.join_all().await;
        assert_eq!(*heard.lock(), (0..20).map(|number| (1, number)).collect::<Vec<_>>());
    }
}
