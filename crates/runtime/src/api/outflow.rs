//! Sending answers at their clients' pace, within a budget of memory.
//!
//! A transport keeps whatever it is handed until the client has read it. So a large piece of an
//! answer stays here, where it is counted and can be dropped, and is handed over a slice at a time.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use axum::BoxError;
use hyper::body::{Body, Bytes, Frame, SizeHint};
use parking_lot::Mutex;

use crate::budget::{Budget, Sender, Share};

const SLICE_BYTES: usize = 64 * 1024;
/// While its sender crowds the budget, an answer whose client takes nothing for this long is cut.
const STALL: Duration = Duration::from_secs(2);
const SWEEP: Duration = Duration::from_millis(250);

/// Who a response is for. A skin puts it in the response's extensions.
#[derive(Clone, Default)]
pub(crate) struct Recipient {
    pub(crate) sender: Sender,
    /// The body is made as it is read, and may hold a page of the log meanwhile.
    pub(crate) is_stream: bool,
}

pub(crate) struct Outflow {
    budget: Budget,
    /// The answers that may hold a share of the budget.
    watched: Mutex<Vec<Weak<dyn Watched>>>,
}

trait Watched: Send + Sync {
    fn cut_if_stalled(&self, budget: &Budget);
}

/// A response's body, under an [`Outflow`].
pub(crate) struct Paced<B> {
    state: Arc<Mutex<State<B>>>,
    outflow: Arc<Outflow>,
    is_watched: bool,
}

struct State<B> {
    /// Nothing once it has been cut.
    body: Option<B>,
    sender: Sender,
    /// What is left of a large piece.
    unsent: Option<(Bytes, Share)>,
    waker: Option<Waker>,
    /// When the transport was woken to see whether it takes more, if it has not asked since.
    nudged: Option<Instant>,
}

impl Outflow {
    pub(super) fn new(budget: Budget) -> Arc<Self> {
        Arc::new(Self { budget, watched: Mutex::default() })
    }

    pub(crate) fn pace<B: Send + 'static>(
        self: &Arc<Self>,
        body: B,
        recipient: Recipient,
    ) -> Paced<B> {
        let Recipient { sender, is_stream } = recipient;
        let state = State { body: Some(body), sender, unsent: None, waker: None, nudged: None };
        let state = Arc::new(Mutex::new(state));
        if is_stream {
            self.watch(&state);
        }
        Paced { state, outflow: self.clone(), is_watched: is_stream }
    }

    /// Makes room for clients that read by cutting off those that do not. It never returns.
    pub(crate) async fn cut_stalled(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP).await;
            let mut open = Vec::new();
            self.watched
                .lock()
                .retain(|answer| answer.upgrade().map(|answer| open.push(answer)).is_some());
            for answer in open {
                answer.cut_if_stalled(&self.budget);
            }
        }
    }

    fn watch<B: Send + 'static>(&self, state: &Arc<Mutex<State<B>>>) {
        self.watched.lock().push(Arc::downgrade(state) as Weak<dyn Watched>);
    }
}

impl<B: Send> Watched for Mutex<State<B>> {
    fn cut_if_stalled(&self, budget: &Budget) {
        // One that is locked is being read.
        let Some(mut state) = self.try_lock().filter(|state| budget.is_crowded_by(&state.sender))
        else {
            return;
        };
        if state.nudged.get_or_insert_with(Instant::now).elapsed() >= STALL {
            (state.body, state.unsent) = (None, None);
        }
        state.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static> Body for Paced<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { state: shared, outflow, is_watched } = self.get_mut();
        let cut = || Poll::Ready(Some(Err("too many answers are waiting to be read".into())));
        let state = &mut *shared.lock();
        (state.nudged, state.waker) = (None, is_watched.then(|| context.waker().clone()));
        let Some(body) = &mut state.body else { return cut() };
        let (mut piece, share) = match state.unsent.take() {
            Some(unsent) => unsent,
            None => match ready!(Pin::new(body).poll_frame(context)) {
                Some(Ok(frame))
                    if frame.data_ref().is_some_and(|data| data.len() > SLICE_BYTES) =>
                {
                    // The piece exists already, so it cannot wait for room.
                    if outflow.budget.is_overdrawn_for(&state.sender) {
                        state.body = None;
                        return cut();
                    }
                    if !std::mem::replace(is_watched, true) {
                        outflow.watch(shared);
                    }
                    let piece = frame.into_data().unwrap_or_default();
                    let share = outflow.budget.charge(&state.sender, piece.len());
                    (piece, share)
                }
                other => return Poll::Ready(other.map(|frame| frame.map_err(Into::into))),
            },
        };
        // A copy, since a slice of the piece would keep all of it in memory.
        let slice = Bytes::copy_from_slice(&piece.split_to(piece.len().min(SLICE_BYTES)));
        state.unsent = (!piece.is_empty()).then_some((piece, share));
        Poll::Ready(Some(Ok(Frame::data(slice))))
    }

    fn is_end_stream(&self) -> bool {
        let state = self.state.lock();
        state.unsent.is_none() && state.body.as_ref().is_some_and(Body::is_end_stream)
    }

    /// Transports ask before they take anything.
    fn size_hint(&self) -> SizeHint {
        let state = self.state.lock();
        let untouched = state.body.as_ref().filter(|_| state.unsent.is_none());
        untouched.map(Body::size_hint).unwrap_or_default()
    }
}
