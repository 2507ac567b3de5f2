//! Notifications, delivered at least once and in order, from the log.

mod cursor;
mod notice;
mod receiver;
mod slack;
mod target;

use std::{convert::Infallible, sync::Arc, time::Duration};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use cursor::DeliveryCursor;
use hmac::{Hmac, Mac};
use macp_types::Refusal;
use notice::{Format, Notice};
use receiver::Outcome;
use sha2::Sha256;
pub(crate) use target::Target;
use tokio::{sync::watch, time::sleep};

use crate::{
    engine::Engine,
    metrics::Attempt,
    store::{Announced, Cursor},
    transaction::FeedFollower,
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// One receiver, and its place in the log.
pub(crate) struct Webhook {
    target: Target,
    engine: Arc<Engine>,
    /// The console's public URL.
    console: String,
}

impl Webhook {
    /// A new one starts from the present. Call this before serving, so that it misses nothing.
    pub(crate) async fn open(
        target: Target,
        engine: Arc<Engine>,
        console: String,
    ) -> anyhow::Result<Self> {
        DeliveryCursor::place_if_new(engine.store(), &target.name).await?;
        engine.metrics.webhook_stopped(&target.name).set(0);
        Ok(Self { target, engine, console })
    }

    /// Delivers until it is dropped.
    pub(crate) async fn run(self) {
        loop {
            if let Err(refusal) = self.take_turn().await {
                tracing::warn!("webhook {} is paused: {}", self.target.name, refusal.message);
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Waits until no other node delivers, and then does so until another takes over.
    async fn take_turn(&self) -> Result<(), Refusal> {
        let claimed = DeliveryCursor::claim(self.engine.store(), &self.target.name).await?;
        let (progress, seen) = watch::channel(claimed.cursor());
        tokio::select! {
            biased;
            lost = claimed.keep(seen) => Ok(lost?),
            failed = self.follow(&progress) => failed.map(|never| match never {}),
        }
    }

    async fn follow(&self, progress: &watch::Sender<Cursor>) -> Result<Infallible, Refusal> {
        let mut feed = FeedFollower::after(&self.engine.transactions, *progress.borrow());
        loop {
            for Announced { stream, record, cursor } in feed.next().await? {
                let notice =
                    Notice::of(&self.engine, &stream, &record, &self.target.events).await?;
                if let Some(notice) = notice.filter(|notice| self.target.wants(notice)) {
                    self.deliver(&notice).await;
                    progress.send_replace(cursor);
                }
            }
            // Saving costs a sync, which is urgent only if a restart would repeat a delivery.
            progress.send_if_modified(|cursor| {
                *cursor = feed.cursor;
                false
            });
        }
    }

    /// Tries for as long as that may help: skipping a notice could let an approval expire unseen.
    async fn deliver(&self, notice: &Notice) {
        let (Target { name, format, receiver, .. }, metrics) = (&self.target, &self.engine.metrics);
        let link = notice.link(&self.console);
        let body = match format {
            Format::Standard => notice.body(&link),
            Format::Slack => slack::message(notice, &link),
        };
        let (body, mut pause) = (body.to_string(), FIRST_PAUSE);
        loop {
            match receiver.post(*format, |request| self.signed(request, &notice.id, &body)).await {
                Outcome::Delivered => return metrics.webhook(Attempt::Delivered),
                Outcome::Refused(status) => {
                    let id = &notice.id;
                    tracing::error!(
                        "webhook {name} answered {status}, so it will never get the notice {id} about {link}"
                    );
                    return metrics.webhook(Attempt::Refused);
                }
                Outcome::Gone => {
                    tracing::error!(
                        "webhook {name} answered 410 Gone, and is stopped; correct its `url` and restart, and it goes on from this notice"
                    );
                    metrics.webhook(Attempt::Failed);
                    metrics.webhook_stopped(name).set(1);
                    // This node keeps its turn, so that no other goes on sending.
                    return std::future::pending().await;
                }
                Outcome::Failed(error) => {
                    metrics.webhook(Attempt::Failed);
                    tracing::warn!(
                        "webhook {name} failed, and is tried again in {pause:?}: {error:#}"
                    );
                }
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn signed(
        &self,
        request: reqwest::RequestBuilder,
        id: &str,
        body: &str,
    ) -> reqwest::RequestBuilder {
        let seconds = self.engine.now().0 / 1000;
        let request = request
            .header(http::header::CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .body(body.to_owned());
        let signatures: Vec<_> =
            self.target.secrets.iter().map(|secret| signature(secret, id, seconds, body)).collect();
        if signatures.is_empty() {
            request
        } else {
            request.header("webhook-signature", signatures.join(" "))
        }
    }
}

/// A symmetric signature of the Standard Webhooks specification.
fn signature(secret: &Hmac<Sha256>, id: &str, seconds: i64, body: &str) -> String {
    let mac = secret.clone().chain_update(format!("{id}.{seconds}.")).chain_update(body);
    format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
}
