//! The file that says where notifications go.

use std::sync::Arc;

use anyhow::{Context, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD_PAD_INDIFFERENT};
use hmac::{Hmac, KeyInit};
use macp_types::{Quoted, gate::PolicyScope, json};
use serde::Deserialize;
use serde_json::Value;
use sha2::Sha256;
use url::Url;

use super::{
    notice::{About, Format, Kind, Notice},
    receiver::Receiver,
};
use crate::{
    config::WebhookSettings,
    files,
    outbound::{self, StandIn},
};

/// The least that Standard Webhooks allows.
const MIN_SECRET_BYTES: usize = 24;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `webhooks`")]
struct File {
    webhooks: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `name` and `url`")]
struct Entry {
    name: String,
    url: String,
    #[serde(default)]
    format: Format,
    secret: Option<String>,
    old_secret: Option<String>,
    events: Option<Vec<Kind>>,
    tenants: Option<Vec<String>>,
    roles: Option<Vec<String>>,
    policies: Option<Vec<String>>,
}

pub(crate) struct Target {
    /// Its place in the log is kept under this name.
    pub(crate) name: String,
    pub(super) receiver: Arc<Receiver>,
    pub(super) format: Format,
    pub(super) secrets: Vec<Hmac<Sha256>>,
    pub(super) events: Vec<Kind>,
    tenants: Option<Vec<String>>,
    roles: Option<Vec<String>>,
    policies: Option<Vec<String>>,
}

impl WebhookSettings {
    pub(crate) fn targets(&self, insecure: bool) -> anyhow::Result<Vec<Target>> {
        let Some(path) = &self.webhooks_file else { return Ok(Vec::new()) };
        files::read_text(path).and_then(|text| parse(&text, insecure)).context("MACP_WEBHOOKS_FILE")
    }
}

fn parse(text: &str, insecure: bool) -> anyhow::Result<Vec<Target>> {
    let file: File = serde_path_to_error::deserialize(
        json::parse_file::<Value>(text).context("it is not JSON")?,
    )?;
    let mut targets: Vec<Target> = Vec::new();
    for entry in file.webhooks {
        let name = Quoted(&entry.name).to_string();
        ensure!(
            targets.iter().all(|other| other.name != entry.name),
            "two webhooks are named {name}"
        );
        targets.push(
            Target::new(entry, &targets, insecure).with_context(|| format!("webhook {name}"))?,
        );
    }
    Ok(targets)
}

impl Target {
    fn new(entry: Entry, others: &[Self], insecure: bool) -> anyhow::Result<Self> {
        let Entry { name, url, format, secret, old_secret, events, tenants, roles, policies } =
            entry;
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        ensure!(
            is_plain && (1..=64).contains(&name.len()),
            "`name` must be 1 to 64 letters, digits, `-`, `_` and `.`"
        );
        let url = Url::parse(&url).context("`url`")?;
        outbound::check_url(&url, insecure).context("`url`")?;
        ensure!(
            secret.is_some() || format == Format::Slack,
            "it needs a `secret`; make one with: echo whsec_$(openssl rand -base64 32)"
        );
        ensure!(
            events.as_ref().is_none_or(|kinds| !kinds.is_empty())
                && [&tenants, &roles, &policies]
                    .into_iter()
                    .flatten()
                    .all(|names| !names.is_empty()),
            "an empty `events`, `tenants`, `roles` or `policies` matches nothing; leave it out to match all"
        );
        let secrets = secret.iter().chain(&old_secret).map(|text| {
            let key = text
                .strip_prefix("whsec_")
                .and_then(|encoded| STANDARD_PAD_INDIFFERENT.decode(encoded).ok());
            let key = key.filter(|key| key.len() >= MIN_SECRET_BYTES);
            Ok(Hmac::new_from_slice(&key.with_context(|| {
                format!("a secret must be `whsec_` and at least {MIN_SECRET_BYTES} bytes in base64")
            })?)?)
        });
        let receiver = match others.iter().find(|other| other.receiver.url == url) {
            Some(other) => other.receiver.clone(),
            None => Arc::new(Receiver::new(url)?),
        };
        Ok(Self {
            name,
            receiver,
            format,
            secrets: secrets.collect::<anyhow::Result<_>>()?,
            events: events.unwrap_or_else(|| Kind::DEFAULT.into()),
            tenants,
            roles,
            policies,
        })
    }

    /// For one entry of the file, whose notices go to `stand_in`.
    pub(crate) fn simulated(entry: &Value, stand_in: Arc<dyn StandIn>) -> anyhow::Result<Self> {
        let mut target = Self::new(Entry::deserialize(entry)?, &[], false)?;
        Arc::get_mut(&mut target.receiver).context("its receiver is shared")?.stand_in =
            Some(stand_in);
        Ok(target)
    }

    pub(crate) async fn probe(&self) -> anyhow::Result<http::StatusCode> {
        self.receiver.probe().await
    }

    pub(super) fn wants(&self, notice: &Notice) -> bool {
        let takes = |filter: &Option<Vec<String>>, name: &str| {
            filter.as_ref().is_none_or(|names| PolicyScope::matches(names, name))
        };
        match &notice.about {
            About::Decision(view, roles) => {
                takes(&self.tenants, &view.action.tenant_ref)
                    && takes(&self.policies, &view.record.policy_id)
                    && (self.roles.is_none() || roles.iter().any(|role| takes(&self.roles, role)))
            }
            // It concerns every role and every policy.
            About::Halt(halt) => {
                halt.target.tenant_ref.as_ref().is_none_or(|tenant| takes(&self.tenants, tenant))
            }
        }
    }
}
