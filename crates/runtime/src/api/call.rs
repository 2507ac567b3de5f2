//! One request's view of the server: who is calling, and what the request may take up.

use std::{sync::Arc, task::Poll, time::Duration};

use futures_util::{FutureExt, Stream, StreamExt, future::BoxFuture, stream};
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes};
use macp_types::{Refusal, ensure, refuse};
use tokio::time::{Instant, timeout_at};

use super::{Api, Turn};
use crate::{
    auth::{Identity, Presented},
    budget::{Sender, Share, parsed_bytes},
    engine::Engine,
};

/// A body of up to this size is not counted. The limits on connections and calls bound those.
const SMALL_BODY_BYTES: usize = 16 * 1024;

/// A body that takes this long is slow, and is looked at again as often.
const SLOW_BODY: Duration = Duration::from_secs(1);
/// While its sender crowds the budget, a large body is refused once it brings less than this between two looks.
const LEAST_PROGRESS_BYTES: usize = 16 * 1024;

#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) api: Arc<Api>,
    pub(crate) caller: Result<Arc<Identity>, Refusal>,
    /// A long request checks it again from time to time.
    pub(crate) credential: Option<Presented>,
    /// Only over HTTP, where a long request may have a connection to itself.
    pub(crate) turn: Option<Arc<Turn>>,
}

impl Call {
    pub(crate) async fn new(
        api: Arc<Api>,
        credential: Option<Presented>,
        turn: Option<Arc<Turn>>,
    ) -> Self {
        Self { caller: api.auth.identify(credential.as_ref()).await, api, credential, turn }
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.api.engine
    }

    pub(crate) fn caller(&self) -> Result<&Arc<Identity>, Refusal> {
        self.caller.as_ref().map_err(Clone::clone)
    }

    pub(crate) fn sender(&self) -> Sender {
        self.caller.as_ref().ok().map(|caller| caller.sender().clone())
    }

    /// Reads a body until it ends or is over `limit`. A large one first waits for room, which it
    /// keeps until the share is dropped.
    pub(crate) async fn receive(
        &self,
        body: &mut (impl Body<Data = Bytes> + Unpin),
        limit: usize,
    ) -> Result<(Bytes, Option<Share>), Refusal> {
        let declared = body.size_hint().upper().and_then(|bytes| usize::try_from(bytes).ok());
        let (mut chunks, mut bytes, mut share) = (Vec::new(), 0, None);
        let (mut next_look, mut bytes_at_last_look, mut connection) = (None, None, None);
        while bytes <= limit {
            // Most bodies are there already, and need no timer.
            let frame = match body.frame().now_or_never() {
                Some(frame) => Ok(frame),
                None => {
                    timeout_at(
                        *next_look.get_or_insert_with(|| Instant::now() + SLOW_BODY),
                        body.frame(),
                    )
                    .await
                }
            };
            let Ok(frame) = frame else {
                // It takes up its connection as a stream does.
                if connection.is_none() {
                    connection = self.hold_connection()?;
                }
                let has_stalled = bytes_at_last_look
                    .replace(bytes)
                    .is_some_and(|before| bytes - before < LEAST_PROGRESS_BYTES);
                ensure!(
                    !(has_stalled
                        && share.is_some()
                        && self.api.uploads.is_crowded_by(&self.sender())),
                    RateLimited,
                    "the body has stalled, and other large requests need its room"
                );
                next_look = None;
                continue;
            };
            let Some(frame) = frame else { break };
            let frame = frame.map_err(|_| refuse!(InvalidRequest, "the body was cut short"))?;
            let Ok(chunk) = frame.into_data() else { continue };
            bytes += chunk.len();
            chunks.push(chunk);
            if bytes > SMALL_BODY_BYTES && share.is_none() {
                let sender = self.sender();
                let _queued = self.api.queued_uploads.try_take(&sender, 1)?;
                share = Some(self.api.uploads.take(&sender, declared.unwrap_or(limit)).await);
            }
        }
        if let Some(share) = &mut share {
            share.resize(bytes);
        }
        let whole =
            <[Bytes; 1]>::try_from(chunks).map_or_else(|many| many.concat().into(), |[only]| only);
        Ok((whole, share))
    }

    /// Waits for room to parse a large body and work on it.
    pub(crate) async fn admit_json(&self, json: &[u8]) -> Option<Share> {
        if json.len() <= SMALL_BODY_BYTES {
            return None;
        }
        Some(self.api.parsing.take(&self.sender(), parsed_bytes(json)).await)
    }

    /// The same for a body that is compressed, and has this many bytes once it is inflated.
    pub(crate) async fn admit_inflated(&self, bytes: usize) -> Option<Share> {
        if bytes <= SMALL_BODY_BYTES {
            return None;
        }
        Some(self.api.parsing.take(&self.sender(), bytes).await)
    }

    /// Runs a request that mostly waits. It is counted like a stream, and ends like one with its credential.
    pub(crate) async fn waiting<T>(&self, wait: impl Future<Output = T>) -> Result<T, Refusal> {
        let _counted = (self.count_stream()?, self.begin_wait()?);
        tokio::select! {
            biased;
            refusal = self.credential_lapses() => Err(refusal),
            outcome = wait => Ok(outcome),
        }
    }

    /// Counts a stream against its caller's limits. It ends when the server stops, and with the
    /// error that `refused` makes when its credential no longer holds.
    ///
    /// It must be [`driven`](super::driven), as a whole or step by step.
    pub(crate) fn admit_stream<T, E, Items: Stream<Item = Result<T, E>>>(
        &self,
        items: Items,
        refused: fn(Refusal) -> E,
    ) -> Result<impl Stream<Item = Result<T, E>> + use<T, E, Items>, Refusal> {
        Ok(self
            .admit_lasting()?
            .guard(items.take_until(self.api.stopping.clone().cancelled_owned()), refused))
    }

    /// Counts a request that is answered with a stream, and that may finish while the server stops.
    pub(crate) fn admit_lasting(&self) -> Result<Admission<impl Send + use<>>, Refusal> {
        Ok(Admission { counted: self.count_stream()?, lapse: self.credential_lapses().boxed() })
    }

    /// Lets the connection's other requests go on while this one waits.
    pub(crate) fn begin_wait(&self) -> Result<impl Send + use<>, Refusal> {
        self.turn.as_ref().map(|turn| turn.begin_wait()).transpose()
    }

    fn count_stream(&self) -> Result<impl Send + use<>, Refusal> {
        Ok((
            self.hold_connection()?,
            self.api.streams.try_take(&self.sender(), 1)?,
            self.engine().metrics.count_stream(),
        ))
    }

    fn hold_connection(&self) -> Result<Option<Arc<Share>>, Refusal> {
        self.turn
            .as_ref()
            .map(|turn| turn.hold_open(&self.api.held_connections, &self.sender()))
            .transpose()
    }

    fn credential_lapses(&self) -> impl Future<Output = Refusal> + Send + use<> {
        let (api, known) =
            (self.api.clone(), self.credential.clone().zip(self.caller.clone().ok()));
        async move {
            match known {
                Some((credential, caller)) => api.auth.until_lapsed(&credential, &caller).await,
                None => std::future::pending().await,
            }
        }
    }
}

/// A stream's place within its caller's limits.
pub(crate) struct Admission<Counted> {
    counted: Counted,
    lapse: BoxFuture<'static, Refusal>,
}

impl<Counted> Admission<Counted> {
    /// Ends `items` with the error that `refused` makes, once the credential no longer holds.
    pub(crate) fn guard<T, E, Items: Stream<Item = Result<T, E>>>(
        self,
        items: Items,
        refused: fn(Refusal) -> E,
    ) -> impl Stream<Item = Result<T, E>> + use<Counted, T, E, Items> {
        let mut open = Some((Box::pin(items), self.lapse, self.counted));
        stream::poll_fn(move |context| {
            let Some((items, lapse, _counted)) = &mut open else { return Poll::Ready(None) };
            // The credential comes first, so that a stream which had stalled sends nothing more.
            let Poll::Ready(refusal) = lapse.poll_unpin(context) else {
                return items.poll_next_unpin(context);
            };
            open = None;
            Poll::Ready(Some(Err(refused(refusal))))
        })
    }
}
