//! `macp doctor`: start-up's own checks, and then a call on each outside system. It changes no data.

mod report;

use std::{io::ErrorKind, time::Duration};

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use macp_modes::Modes;
use url::Url;

use super::{Exit, output, spinner};
use crate::{
    clock::{Clock, SystemClock},
    config::{self, Config, LogFormat},
    keys::{IfMissing, KeyLedger},
    mcp::survey::survey,
    outbound,
    server::setup,
    service::audit,
    store::Store,
    telemetry,
};
use report::{Check, Finding, Verdict};

const EXPIRES_SOON_MS: i64 = 14 * 24 * 3600 * 1000;
const TOOL_SERVER_PATIENCE: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    config: Config,
}

pub(super) async fn run(Args { json, config }: &Args, modes: &Modes) -> anyhow::Result<Exit> {
    telemetry::log_to_stderr(LogFormat::Text, tracing::Level::WARN)?;
    let (waiting, public_url) =
        (spinner("Checking".to_owned()), config.public_url(config.http_bind_addr()));
    let public_url = public_url.as_deref();
    let found = tokio::join!(
        listeners(config),
        store_and_keys(config, modes),
        credentials(config),
        provider(config, public_url),
        public_address(config, public_url),
        webhooks(config, public_url),
        tool_servers(config, public_url),
    );
    drop(waiting);
    let mut findings = settings(config, modes);
    findings.extend([certificate(config), found.0]);
    findings.extend(
        found.1.into_iter().chain(found.2).chain([found.3, found.4]).chain(found.5).chain(found.6),
    );
    if *json { output::json(&findings) } else { report::print(&findings) }?;
    Ok(Exit::of(findings.iter().all(|finding| finding.verdict != Verdict::Failed)))
}

fn settings(config: &Config, modes: &Modes) -> Vec<Finding> {
    let check = Check::new(
        "settings",
        "correct the setting that is named; `macp help serve` lists them all",
    );
    let ignored = config
        .check()
        .and_then(|()| setup::engine_options(config, modes.clone()))
        .and_then(|_| config::check_environment(std::env::vars_os()));
    match ignored {
        Err(error) => vec![check.failed(&error)],
        Ok(ignored) if ignored.is_empty() => vec![check.ok("they go together")],
        Ok(ignored) => ignored
            .iter()
            .map(|line| check.warning(line, "correct its name, or unset it"))
            .collect(),
    }
}

fn certificate(config: &Config) -> Finding {
    const RENEW: &str =
        "put a current server certificate and its key in MACP_TLS_CERT_PATH and MACP_TLS_KEY_PATH";
    let check = Check::new("certificate", RENEW);
    let tls = match setup::certificate(config) {
        Err(error) => return check.failed(&error),
        Ok(None) if config.listen.behind_tls_proxy => return check.skipped("a proxy ends TLS"),
        Ok(None) => return check.warning(setup::NO_TLS, RENEW),
        Ok(Some(tls)) => tls,
    };
    let public =
        config.http.http_public_url.as_ref().and_then(|url| Url::parse(&url.to_string()).ok());
    let uncovered = public.as_ref().and_then(Url::host_str).filter(|host| !tls.is_for(host));
    match (tls.valid_until(), uncovered) {
        (Err(error), _) => check.failed(&error),
        (Ok(_), Some(host)) => check.warning(
            format!("it is not for {host}, the host of MACP_HTTP_PUBLIC_URL"),
            "add that name to it, unless a proxy in front has a certificate of its own",
        ),
        (Ok(until), None) if until.since(SystemClock.now()) < EXPIRES_SOON_MS => {
            check.warning(format!("it expires at {until}"), RENEW)
        }
        (Ok(until), None) => check.ok(format!("it fits its key, and is valid until {until}")),
    }
}

async fn listeners(config: &Config) -> Finding {
    let check = Check::new(
        "listeners",
        "name an address of this machine, and a port that this user may bind",
    );
    let mut held = Vec::new();
    for address in config.addresses() {
        match setup::bind(address).await {
            Ok(socket) => held.push(socket),
            Err(error)
                if error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::AddrInUse) =>
            {
                return check.warning(
                    format!("{error:#}"),
                    "choose another port, unless this server is running there",
                );
            }
            Err(error) => return check.failed(&error),
        }
    }
    check.ok("their addresses are free")
}

async fn store_and_keys(config: &Config, modes: &Modes) -> [Finding; 2] {
    let check = match config.storage.database_url {
        Some(_) => Check::new(
            "database",
            "correct what is named above, in MACP_DATABASE_URL or at the database; `psql` takes the same URL",
        ),
        None => Check::new(
            "store",
            "name a folder that this user can write, and that holds no other program's data",
        ),
    };
    let store = setup::inspect_store(config).await;
    let found = match &store {
        Err(error) => check.failed(error),
        Ok(None) if config.storage.memory_only => {
            check.warning(setup::MEMORY_ONLY, "unset it to keep history")
        }
        Ok(None) => check.ok("it can be used, and the first start makes the store"),
        Ok(Some(store)) => check.ok(format!("it holds the store {}", store.runtime_id())),
    };
    let check = Check::new(
        "keys",
        "put the store's own keys in MACP_KEYS_DIR; for a new store, `macp keys make DIR` makes them",
    );
    let keys = keys(config, store.as_ref().ok().and_then(Option::as_deref), modes).await;
    let is_unknown = keys.is_ok() && store.is_err();
    [
        found,
        if is_unknown {
            check.skipped("they cannot be compared with the store")
        } else {
            check.judge(keys)
        },
    ]
}

async fn keys(
    config: &Config,
    store: Option<&dyn Store>,
    modes: &Modes,
) -> anyhow::Result<&'static str> {
    let keys = setup::keys(config, store, IfMissing::Pretend).await?;
    let Some(store) = store else {
        return Ok("they can be read or made; there is no store to compare them with");
    };
    let admitted = audit::registry::<KeyLedger>(store, modes)
        .await
        .and_then(|ledger| ledger.admit(&keys, config.keys.accept_new_keys));
    Ok(match admitted.map_err(|refusal| anyhow!(refusal.message))? {
        None => "they are those that the store was used with",
        Some(_) => "the store takes them, and the next start records what is new about them",
    })
}

async fn credentials(config: &Config) -> Vec<Finding> {
    const ADD: &str =
        "make a token with `macp token add`, and name its file in MACP_AUTH_TOKENS_FILE";
    let check = Check::new(
        "credentials",
        "correct the setting or the file that is named above; docs/identity.md explains each",
    );
    let auth = match setup::credentials(config) {
        Err(error) => return vec![check.failed(&error)],
        Ok(auth) if auth.is_dev() => return vec![check.warning(setup::DEV_MODE, ADD)],
        Ok(auth) => auth,
    };
    let tokens = auth.usable_tokens().map(|count| match count {
        0 => check.warning("there is no token, or all have expired", ADD),
        _ => check.ok(format!("tokens that can be used: {count}")),
    });
    let check = Check::new(
        "issuer",
        "MACP_AUTH_JWKS_URL must be the `jwks_uri` in the issuer's description, and MACP_AUTH_JWT_ALGS fit its keys",
    );
    let keys = auth
        .probe_issuer()
        .await
        .map(|keys| check.judge(keys.map(|count| format!("keys to check JWTs with: {count}"))));
    tokens.into_iter().chain(keys).collect()
}

async fn provider(config: &Config, public_url: Option<&str>) -> Finding {
    const ISSUER: &str = "MACP_OIDC_ISSUER must be reachable, and be letter for letter the `issuer` in its /.well-known/openid-configuration";
    let check = Check::new(
        "provider",
        "correct the setting that is named above; docs/identity.md explains each",
    );
    match config.console.provider(public_url, config.is_insecure()) {
        Err(error) => check.failed(&error),
        Ok(None) => check.skipped("MACP_OIDC_ISSUER is not set"),
        Ok(Some(provider)) => Check::new("provider", ISSUER).judge(provider.probe().await.map(|callback| {
            format!("it gives its description and keys. Only a sign-in tests the secret, and that it allows {callback}")
        })),
    }
}

async fn public_address(config: &Config, public_url: Option<&str>) -> Finding {
    let check = Check::new("public URL", "");
    let Some(base) = public_url.filter(|_| config.http.http_public_url.is_some()) else {
        return check.skipped("MACP_HTTP_PUBLIC_URL is not set");
    };
    let answer = async {
        let url: Url = format!("{base}/healthz").parse()?;
        let text = outbound::text(outbound::client(&url)?.get(url)).await?;
        anyhow::ensure!(text == crate::http::ALIVE, "something else answers there");
        Ok(())
    };
    match answer.await {
        Ok(()) => check.ok(format!("a server answers at {base}")),
        // Before the first start, nothing can answer.
        Err(error) => check.warning(
            format!("no server answers at {base}: {error:#}"),
            "if the server is running, check the name, the proxy's route and its certificate",
        ),
    }
}

async fn webhooks(config: &Config, public_url: Option<&str>) -> Vec<Finding> {
    const REMEDY: &str =
        "correct MACP_WEBHOOKS_FILE, and check that this machine can reach each `url`";
    let targets = match setup::webhooks(config, public_url) {
        Err(error) => return vec![Check::new("webhooks", REMEDY).failed(&error)],
        Ok(none) if none.is_empty() => {
            return vec![Check::new("webhooks", "").skipped("there are none")];
        }
        Ok(targets) => targets,
    };
    join_all(targets.iter().map(async |target| {
        let check = Check::new(format!("webhook {}", target.name), REMEDY);
        match target.probe().await {
            Ok(http::StatusCode::NOT_FOUND) => check.warning(
                "its receiver answers a HEAD with 404; no notice was sent",
                "check the path in its `url`. If that is right, the receiver only knows POST there",
            ),
            answer => check.judge(answer.map(|_| "its receiver answers; no notice was sent")),
        }
    }))
    .await
}

async fn tool_servers(config: &Config, public_url: Option<&str>) -> Vec<Finding> {
    const REMEDY: &str = "correct MACP_MCP_FILE, and check that each `command` runs here and each `url` can be reached";
    let servers = match setup::tool_servers(config, public_url) {
        Err(error) => return vec![Check::new("tool servers", REMEDY).failed(&error)],
        Ok(none) if none.is_empty() => {
            return vec![Check::new("tool servers", "").skipped("there are none")];
        }
        Ok(servers) => servers,
    };
    join_all(servers.into_iter().map(async |(rules, address)| {
        let check = Check::new(format!("tool server {}", rules.name), REMEDY);
        let listed = tokio::time::timeout(TOOL_SERVER_PATIENCE, survey(rules, address)).await;
        let listed = listed.context("it did not list its tools within a minute").flatten();
        check.judge(listed.map(|(tools, _)| format!("tools that it lists: {}", tools.len())))
    }))
    .await
}
