//! Runs programs that others wrote against a fresh build of `macp`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use macp_conformance::{Postgres, SCENARIOS, ServerProcess, corpus::json_files};
use serde_json::Value;

use crate::{cargo, pytest};

const RUNNER: &str = "macp-conform";

const INSTALL_RUNNER: &str = "macp-conform 0.13 is not on PATH. Install protoc, then run: \
    cargo install macp-conform --version 0.13.0 --features grpc,http";

/// What our scenarios may use, and the protocol's runner does not know or does not send.
const OUR_ADDITIONS: [&str; 10] = [
    "\"max_suspend_ms\"",
    "\"control\"",
    "\"payload_hex\"",
    "\"duplicate\"",
    "\"expected_state\"",
    "\"expected_denials\"",
    "\"$fresh\"",
    "\"NaN\"",
    "\"supersedes\"",
    "\"output\"",
];

/// The runner calls a fixture with one of these payloads malformed.
const UNKNOWN_TO_RUNNER: [&str; 2] = ["macp.v1.SessionCancelPayload", "macp.v1.SignalPayload"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder of the protocol's session fixtures, to run beside those of our scenarios that keep to their format
    #[arg(long, value_name = "DIR")]
    fixtures: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(Command::new(RUNNER).arg("--help").output().is_ok(), INSTALL_RUNNER);
    pytest::require("macp_sdk, mcp, mcp_server_git, agents, kubernetes_validate, playwright")?;
    let node_modules = install_node_peers()?;
    let tlog_verifier = build_tlog_verifier()?;
    let binary = cargo::build_macp()?;

    let scratch = tempfile::tempdir()?;
    let fixtures = scratch.path().join("fixtures");
    let staged = stage(args.fixtures.as_deref(), &fixtures)?;
    let server =
        ServerProcess::start(&mut ServerProcess::command(&binary, scratch.path().join("data")))?;
    for (transport, url) in [("grpc", server.grpc_url()), ("http", server.http_url())] {
        let output = Command::new(RUNNER)
            .args([
                "--transport",
                transport,
                "--target",
                &url,
                "--multi-round",
                "--report",
                "-",
                "--fixtures",
            ])
            .arg(&fixtures)
            .output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let report: Value =
            serde_json::from_slice(&output.stdout).with_context(|| format!("{RUNNER}: {said}"))?;
        let [passed, skipped] = ["/totals/passed", "/totals/excused"]
            .map(|at| report.pointer(at).and_then(Value::as_u64).unwrap_or(0));
        ensure!(
            output.status.success() && passed + skipped == staged,
            "{RUNNER} did not pass all {staged} fixtures over {transport}:\n{said}"
        );
        println!(
            "{RUNNER} over {transport}: {passed} passed, {skipped} skipped for needing a clock"
        );
    }

    let mut tests = pytest::command(&binary);
    let database = Postgres::start()?;
    tests.env("MACP_TLOG_VERIFIER", tlog_verifier).env("MACP_POSTGRES_URL", database.url());
    cargo::run(
        tests.env("MACP_NODE_MODULES", node_modules).args(["interop", "--ignore=interop/browser"]),
    )
}

/// Builds on the copy of `golang.org/x/mod` in `GOPATH`, or else on Debian's.
fn build_tlog_verifier() -> anyhow::Result<PathBuf> {
    let verifier = cargo::target_folder()?.join("tlog-verifier");
    let mut build = Command::new("go");
    build
        .args(["build", "-o"])
        .arg(&verifier)
        .arg("interop/tlog/main.go")
        .current_dir(cargo::root());
    build.env("GOPATH", std::env::var_os("GOPATH").unwrap_or_else(|| "/usr/share/gocode".into()));
    cargo::run(build.env("GO111MODULE", "off").env("GOCACHE", verifier.with_file_name("go-cache")))
        .context("install Debian's golang-go and golang-golang-x-mod-dev, or put golang.org/x/mod in GOPATH")?;
    Ok(verifier)
}

/// Installs MCP's official servers, TypeScript clients and conformance suite, and an identity provider, beside the build.
fn install_node_peers() -> anyhow::Result<PathBuf> {
    const LEAST_NODE: u32 = 24;
    let version =
        cargo::output(Command::new("node").args(["--print", "parseInt(process.versions.node)"]));
    let major = version.ok().and_then(|text| text.trim().parse::<u32>().ok());
    ensure!(
        major.is_some_and(|major| major >= LEAST_NODE),
        "MCP's conformance suite needs Node.js {LEAST_NODE} or later on PATH"
    );
    let folder = cargo::target_folder()?.join("mcp-peers");
    fs::create_dir_all(&folder)?;
    fs::copy(cargo::root().join("interop/gateway/package.json"), folder.join("package.json"))?;
    cargo::run(
        Command::new("npm")
            .args(["install", "--silent", "--ignore-scripts", "--no-audit"])
            .current_dir(&folder),
    )?;
    Ok(folder.join("node_modules"))
}

/// Copies the fixtures into one folder, and counts them.
///
/// The runner sorts fixtures into levels by the start of their names, and passes over any other name
/// without a word. So each is named after its mode.
fn stage(public: Option<&Path>, folder: &Path) -> anyhow::Result<u64> {
    fs::create_dir(folder)?;
    let mut staged = 0;
    for source in public.into_iter().chain([Path::new(SCENARIOS)]) {
        for path in json_files(source)? {
            let text = fs::read_to_string(&path)?;
            let json: Value = macp_types::json::parse_file(&text)?;
            let steps = json.get("messages").and_then(Value::as_array).into_iter().flatten();
            let replaces_ids = steps
                .filter_map(|step| step.get("envelope"))
                .any(|envelope| envelope.get("message_id").or(envelope.get("sender")).is_some());
            if Some(source) != public
                && (replaces_ids || OUR_ADDITIONS.iter().any(|addition| text.contains(addition)))
            {
                continue;
            }
            if let Some(payload) = UNKNOWN_TO_RUNNER.iter().find(|unknown| text.contains(**unknown))
            {
                println!("{RUNNER} cannot send a {payload}, so it does not run {}", path.display());
                continue;
            }
            let mode =
                json.get("mode").and_then(Value::as_str).and_then(|mode| mode.rsplit('.').nth(1));
            let mode =
                mode.with_context(|| format!("{} is not a session fixture", path.display()))?;
            let name = path.file_name().unwrap_or_default().display().to_string();
            let prefix = if name.starts_with("session_") { "session_start" } else { mode };
            fs::write(folder.join(format!("{prefix}_{staged}_{name}")), text)?;
            staged += 1;
        }
    }
    Ok(staged)
}
