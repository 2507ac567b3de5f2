//! Notifications, delivered at least once and in order, from the log.

mod cursor;
mod notice;
mod target;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use cursor::DeliveryCursor;
use hmac::{Hmac, Mac};
use macp_types::Refusal;
use notice::Notice;
use sha2::Sha256;
pub(crate) use target::Target;
use tokio::{sync::watch, time::sleep};

use crate::{
    engine::Engine,
    outbound,
    store::{Announced, Cursor},
    transaction::FeedFollower,
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// One receiver, and its place in the log.
pub(crate) struct Webhook {
    target: Target,
    client: reqwest::Client,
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
        Ok(Self { client: outbound::client(&target.url)?, target, engine, console })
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
            lost = claimed.keep(seen) => Ok(lost?),
            failed = self.follow(&progress) => failed.map(|never| match never {}),
        }
    }

    async fn follow(&self, progress: &watch::Sender<Cursor>) -> Result<Infallible, Refusal> {
        let mut feed = FeedFollower::after(&self.engine.transactions, *progress.borrow());
        loop {
            let mut delivered = false;
            for Announced { stream, record, .. } in feed.next().await? {
                let notice =
                    Notice::of(&self.engine, &stream, &record, &self.target.events).await?;
                if let Some(notice) = notice.filter(|notice| self.target.wants(notice)) {
                    self.deliver(&notice).await;
                    delivered = true;
                }
            }
            // Saving costs a sync, which is urgent only if a restart would repeat a delivery.
            progress.send_if_modified(|cursor| {
                *cursor = feed.cursor;
                delivered
            });
        }
    }

    /// Tries until it is accepted: skipping one would let an approval expire unseen.
    async fn deliver(&self, notice: &Notice) {
        let (body, mut pause) = (notice.body(self.target.format, &self.console), FIRST_PAUSE);
        while let Err(error) = self.post(&notice.id, &body).await {
            self.engine.metrics.webhook("failed");
            tracing::warn!(
                "webhook {} failed, and is tried again in {pause:?}: {error:#}",
                self.target.name
            );
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        self.engine.metrics.webhook("delivered");
    }

    async fn post(&self, id: &str, body: &str) -> anyhow::Result<()> {
        let seconds = self.engine.now().0 / 1000;
        let mut request = self
            .client
            .post(self.target.url.clone())
            .header(http::header::CONTENT_TYPE, "application/json");
        request = request.header("webhook-id", id).header("webhook-timestamp", seconds);
        if !self.target.secrets.is_empty() {
            let signatures: Vec<_> = self
                .target
                .secrets
                .iter()
                .map(|secret| signature(secret, id, seconds, body))
                .collect();
            request = request.header("webhook-signature", signatures.join(" "));
        }
        // A Slack URL is a secret, so it must not reach the log.
        let response = request
            .body(body.to_owned())
            .send()
            .await
            .map_err(reqwest::Error::without_url)
            .context("no answer")?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        Ok(())
    }
}

/// A symmetric signature of the Standard Webhooks specification.
fn signature(secret: &Hmac<Sha256>, id: &str, seconds: i64, body: &str) -> String {
    let mac = secret.clone().chain_update(format!("{id}.{seconds}.")).chain_update(body);
    format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
}
