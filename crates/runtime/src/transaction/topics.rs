//! Tells those who follow a session, or wait for a decision, that its stream has grown.
//!
//! A subscriber is only a cursor into the log. The last few events are kept here, once for all
//! subscribers, to spare those who keep up a read. One who falls behind costs no memory.

use std::{collections::VecDeque, sync::Arc};

use hashlink::{LinkedHashMap, LinkedHashSet};
use parking_lot::Mutex;
use prost::Message;

use super::watch;
use crate::{kernel::SessionEvent, log::StreamId};

/// The tail holds the latest events up to this size. Subscribers read a larger one from the log.
const TAIL_BYTES: usize = 64 * 1024;

type Topic = Arc<watch::Sender<Tail>>;

#[derive(Clone, Default)]
pub(crate) struct Topics(Arc<Mutex<LinkedHashMap<StreamId, Topic>>>);

/// A stream's latest events, without gaps.
#[derive(Default)]
pub(crate) struct Tail {
    events: VecDeque<Arc<SessionEvent>>,
    bytes: usize,
    /// The position of the last of them.
    end: u64,
    /// The highest ordinal published.
    pub(crate) ordinal: u64,
}

pub(crate) struct Listener {
    pub(crate) tail: watch::Receiver<Tail>,
    id: StreamId,
    topics: Topics,
}

impl Topics {
    pub(crate) fn listen(&self, id: &StreamId) -> Listener {
        let tail = self.0.lock().entry(id.clone()).or_insert_with(Topic::default).subscribe();
        Listener { tail, id: id.clone(), topics: self.clone() }
    }

    pub(crate) fn publish(&self, id: &StreamId, position: u64, event: SessionEvent) {
        self.advance(id, position, |tail| tail.push(position, event));
    }

    /// Sends subscribers to the log, which may hold records that were not published.
    pub(super) fn wake(&self, id: &StreamId) {
        if let Some(topic) = self.topic(id) {
            topic.send_if_modified(|tail| {
                tail.clear();
                true
            });
        }
    }

    /// Tells listeners that the stream has grown to `end`, unless they know.
    pub(crate) fn skip_to(&self, id: &StreamId, end: u64) {
        self.advance(id, end, |tail| {
            tail.clear();
            tail.end = end;
        });
    }

    /// How far the stream's listeners have been told that it goes, if it has any.
    pub(crate) fn end(&self, id: &StreamId) -> Option<u64> {
        Some(self.topic(id)?.borrow().end)
    }

    /// The streams that have listeners: all, or those among some. They are not sorted, since some
    /// names are random, and a seed must repeat its simulation.
    pub(crate) fn listened(&self, among: Option<Vec<StreamId>>) -> Vec<StreamId> {
        let topics = self.0.lock();
        let Some(among) = among else { return topics.keys().cloned().collect() };
        let distinct: LinkedHashSet<_> = among.into_iter().collect();
        distinct.into_iter().filter(|stream| topics.contains_key(stream)).collect()
    }

    /// On a shared store, a record can be heard of twice.
    fn advance(&self, id: &StreamId, end: u64, change: impl FnOnce(&mut Tail)) {
        if let Some(topic) = self.topic(id) {
            topic.send_if_modified(|tail| (end > tail.end).then(|| change(tail)).is_some());
        }
    }

    fn topic(&self, id: &StreamId) -> Option<Topic> {
        self.0.lock().get(id).cloned()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut topics = self.topics.0.lock();
        // Let go under the lock, or two listeners leaving together could each count the other.
        self.tail = watch::Sender::default().subscribe();
        if topics.get(&self.id).is_some_and(|topic| topic.receiver_count() == 0) {
            topics.remove(&self.id);
        }
    }
}

impl Tail {
    /// The events after `position`, if the tail has some and none is missing.
    pub(crate) fn after(&self, position: u64) -> Option<impl Iterator<Item = &Arc<SessionEvent>>> {
        let wanted = usize::try_from(self.end.checked_sub(position)?).ok().filter(|n| *n > 0)?;
        Some(self.events.range(self.events.len().checked_sub(wanted)?..))
    }

    fn push(&mut self, position: u64, event: SessionEvent) {
        if position != self.end + 1 {
            self.clear();
        }
        self.end = position;
        self.ordinal = event.envelope().map_or(self.ordinal, |(ordinal, _)| ordinal);
        self.bytes += size(&event);
        self.events.push_back(Arc::new(event));
        while self.bytes > TAIL_BYTES
            && let Some(oldest) = self.events.pop_front()
        {
            self.bytes -= size(&oldest);
        }
    }

    fn clear(&mut self) {
        self.events.clear();
        self.bytes = 0;
    }
}

fn size(event: &SessionEvent) -> usize {
    256 + event.envelope().map_or(0, |(_, envelope)| envelope.encoded_len())
}

#[cfg(test)]
mod tests {
    use macp_types::wire::Envelope;

    use super::*;
    use crate::kernel::Accepted;

    fn publish(topics: &Topics, position: u64, bytes: usize) {
        let envelope = Envelope { payload: vec![0; bytes], ..Envelope::default() };
        let accepted = Accepted { envelope, ordinal: position, timer: None, decision_id: None };
        topics.publish(&StreamId::new("a"), position, SessionEvent::Accepted(accepted.into()));
    }

    fn after(listener: &Listener, position: u64) -> Option<Vec<u64>> {
        let tail = listener.tail.borrow();
        Some(tail.after(position)?.map(|event| event.envelope().unwrap().0).collect())
    }

    #[test]
    fn the_tail_has_no_gap_and_no_event_twice() {
        let (topics, id) = (Topics::default(), StreamId::new("a"));
        let listener = topics.listen(&id);
        for position in [1, 2, 3, 3, 2] {
            publish(&topics, position, 1);
        }
        assert_eq!((after(&listener, 0), after(&listener, 3)), (Some(vec![1, 2, 3]), None));
        publish(&topics, 5, 1);
        assert_eq!((after(&listener, 3), after(&listener, 4)), (None, Some(vec![5])));
        topics.skip_to(&id, 7);
        assert_eq!((topics.end(&id), after(&listener, 6)), (Some(7), None));
    }

    #[test]
    fn the_tail_keeps_the_latest_events_that_fit() {
        for (bytes, kept) in [(0, 256), (20_000, 3), (TAIL_BYTES, 0)] {
            let topics = Topics::default();
            let listener = topics.listen(&StreamId::new("a"));
            (1..=300).for_each(|position| publish(&topics, position, bytes));
            assert_eq!(listener.tail.borrow().events.len(), kept, "{bytes}");
        }
    }

    #[test]
    fn a_topic_lasts_as_long_as_it_has_a_listener() {
        let (topics, id) = (Topics::default(), StreamId::new("a"));
        let (first, second) = (topics.listen(&id), topics.listen(&id));
        drop(first);
        assert_eq!(topics.listened(None), std::slice::from_ref(&id));
        assert_eq!(topics.listened(Some(vec![id.clone(), StreamId::new("b"), id.clone()])), [id]);
        drop(second);
        assert_eq!(topics.listened(None), []);
    }
}
