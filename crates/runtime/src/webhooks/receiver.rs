//! Where notices are posted, and what its answers mean.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::anyhow;
use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};
use url::Url;

use super::notice::Format;
use crate::outbound::{self, StandIn};

/// A receiver that asks for more is tried again after this long.
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(15);
/// Slack takes one message a second.
const SLACK_PACE: Duration = Duration::from_secs(1);

/// Webhooks with the same URL share one, so that together they keep to its pace.
pub(super) struct Receiver {
    pub(super) url: Url,
    client: reqwest::Client,
    pub(super) stand_in: Option<Arc<dyn StandIn>>,
    /// Held during a request.
    not_before: Mutex<Instant>,
}

pub(super) enum Outcome {
    Delivered,
    /// It finds fault with this notice, so sending it again cannot help.
    Refused(StatusCode),
    /// It wants no more notices.
    Gone,
    Failed(anyhow::Error),
}

impl Receiver {
    pub(super) fn new(url: Url) -> reqwest::Result<Self> {
        Ok(Self {
            client: outbound::client(&url)?,
            url,
            stand_in: None,
            not_before: Mutex::new(Instant::now()),
        })
    }

    /// `complete` is called only after any wait, since a signature holds the time.
    pub(super) async fn post(
        &self,
        format: Format,
        complete: impl FnOnce(reqwest::RequestBuilder) -> reqwest::RequestBuilder,
    ) -> Outcome {
        let mut not_before = self.not_before.lock().await;
        sleep_until(*not_before).await;
        let response = self.send(complete(self.client.post(self.url.clone()))).await;
        let failed = response.as_ref().ok().filter(|answer| !answer.status().is_success());
        let asked = failed.and_then(|answer| retry_after(answer.headers(), SystemTime::now()));
        let pace = (format == Format::Slack).then_some(SLACK_PACE);
        *not_before = Instant::now() + asked.max(pace).unwrap_or_default();
        match response.map(|answer| answer.status()) {
            Ok(status) if status.is_success() => Outcome::Delivered,
            Ok(StatusCode::GONE) => Outcome::Gone,
            Ok(
                status @ (StatusCode::BAD_REQUEST
                | StatusCode::PAYLOAD_TOO_LARGE
                | StatusCode::UNPROCESSABLE_ENTITY),
            ) => Outcome::Refused(status),
            Ok(status) => Outcome::Failed(match asked {
                Some(pause) => {
                    anyhow!("it answered {status}, and is left alone for {pause:.0?} as it asks")
                }
                None => anyhow!("it answered {status}"),
            }),
            Err(error) => Outcome::Failed(error),
        }
    }

    /// Sees that it answers, without sending a notice. Most receivers take only POST, so its status says little.
    pub(super) async fn probe(&self) -> anyhow::Result<StatusCode> {
        let status = self.send(self.client.head(self.url.clone())).await?.status();
        let is_down = status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED;
        let is_elsewhere = status.is_redirection() || status == StatusCode::GONE;
        anyhow::ensure!(!is_down && !is_elsewhere, "it answered {status}");
        Ok(status)
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> anyhow::Result<reqwest::Response> {
        if let Some(stand_in) = &self.stand_in {
            let request = request.build()?;
            let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
            let answer = stand_in.answer(String::from_utf8(body.into())?).await?;
            return Ok(http::Response::new(answer.unwrap_or_default()).into());
        }
        // A Slack URL is a secret, so no error repeats it.
        request.send().await.map_err(|error| anyhow!(error.without_url()).context("no answer"))
    }
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
    let pause = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    Some(pause.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        let now = httpdate::parse_http_date("Wed, 21 Oct 2026 07:28:00 GMT").unwrap();
        for (text, seconds) in [
            ("7", Some(7)),
            ("Wed, 21 Oct 2026 07:28:30 GMT", Some(30)),
            ("18446744073709551615", Some(900)),
            ("Wed, 21 Oct 2026 07:27:00 GMT", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now).map(|pause| pause.as_secs()), seconds, "{text}");
        }
    }
}
