//! How commands reach a server.

use std::{num::NonZeroU32, path::PathBuf};

use anyhow::{Context, ensure};
use macp_modes::Modes;
use url::Url;

use super::{exit::Usage, read_input};
use crate::{
    client::{Client, Gate},
    config::Switch,
    outbound,
};

const LARGEST_PAGE: usize = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub(super) struct Remote {
    /// The server's HTTP listener
    #[arg(
        long,
        global = true,
        env = "MACP_URL",
        value_name = "URL",
        default_value = "http://127.0.0.1:8080"
    )]
    server: Url,

    /// Your token. Prefer the variable, since flags show in process lists
    #[arg(long, global = true, env = "MACP_TOKEN")]
    token: Option<String>,

    /// A file that holds your token
    #[arg(long, global = true, env = "MACP_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Trust only this certificate authority, in PEM
    #[arg(long, global = true, env = "MACP_CA_CERT_PATH", value_name = "FILE")]
    ca_cert: Option<PathBuf>,

    /// Send the token without TLS, also to another machine
    #[arg(long, global = true, env = "MACP_ALLOW_INSECURE", switch = ())]
    pub(super) allow_insecure: bool,

    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub(super) json: bool,
}

impl Remote {
    pub(super) fn gate(&self) -> anyhow::Result<Gate> {
        let (token, authority) = self.secrets()?;
        Ok(Gate::new(self.server.as_str(), authority.as_deref())?.with_token(&token))
    }

    /// A decision's page is at this and its id.
    pub(super) fn decisions_url(&self) -> String {
        format!("{}{}/decisions/", self.server.as_str().trim_end_matches('/'), crate::console::PATH)
    }

    pub(super) fn client(&self, modes: Modes) -> anyhow::Result<Client> {
        let (token, authority) = self.secrets()?;
        Ok(Client::http(self.server.as_str(), authority.as_deref(), modes)?.with_token(&token))
    }

    fn secrets(&self) -> anyhow::Result<(String, Option<String>)> {
        ensure!(
            matches!(self.server.scheme(), "http" | "https"),
            Usage("--server or MACP_URL must begin with https:// or http://")
        );
        outbound::check_url(&self.server, self.allow_insecure).context(
            Usage("--server or MACP_URL would get your token unencrypted, unless you pass --allow-insecure"),
        )?;
        ensure!(
            self.token.is_none() || self.token_file.is_none(),
            Usage("both a token and a token file are given; unset MACP_TOKEN or MACP_TOKEN_FILE")
        );
        let token =
            self.token_file.as_deref().map(read_input).transpose()?.or_else(|| self.token.clone());
        let token = token.context(Usage(
            "no token: set MACP_TOKEN. A server in dev mode takes any name as one",
        ))?;
        let token = token.trim_start_matches('\u{feff}').trim();
        ensure!(
            !token.is_empty() && !token.contains(char::is_control),
            Usage("the token is empty, or is not one line")
        );
        Ok((token.to_owned(), self.ca_cert.as_deref().map(read_input).transpose()?))
    }
}

/// Gathers up to `limit` items from a listing, and says on stderr if there may be more.
pub(super) async fn gather<T, E>(
    limit: usize,
    mut page: impl AsyncFnMut(Option<NonZeroU32>, String) -> Result<(Vec<T>, String), E>,
) -> Result<Vec<T>, E> {
    let (mut all, mut token, counter) =
        (Vec::new(), String::new(), super::progress_counter("Read"));
    loop {
        let size =
            u32::try_from(LARGEST_PAGE.min(limit - all.len())).ok().and_then(NonZeroU32::new);
        let (items, next) = page(size, token).await?;
        all.extend(items);
        counter.set_position(all.len() as u64);
        if next.is_empty() {
            return Ok(all);
        }
        if all.len() >= limit {
            drop(counter);
            eprintln!("These are the newest {limit}; --limit shows more.");
            return Ok(all);
        }
        token = next;
    }
}
