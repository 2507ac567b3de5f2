//! What a release promised to programs and to stored data. A snapshot here may gain lines and words, and never lose one.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::CommandFactory;
use macp_conformance::specimen;
use macp_runtime::{cli::Cli, store::SqliteStore};
use macp_types::wire::PROTOS;
use serde_json::json;

use crate::{
    console::Browser,
    support::{TestServer, web},
};

pub(crate) fn specimens() -> Vec<PathBuf> {
    let all: Vec<_> =
        fs::read_dir(specimen::FOLDER).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!all.is_empty());
    all
}

fn format_of(folder: &Path) -> u32 {
    let db = rusqlite::Connection::open(folder.join("macp.db")).unwrap();
    db.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

#[tokio::test]
async fn every_released_store_opens_verifies_and_continues() {
    let mut formats = Vec::new();
    for specimen in specimens() {
        let copy = tempfile::tempdir().unwrap();
        fs::copy(specimen.join("macp.db"), copy.path().join("macp.db")).unwrap();
        formats.push(format_of(copy.path()));
        specimen::check(&specimen, Arc::new(SqliteStore::open(copy.path()).unwrap()))
            .await
            .unwrap();
    }
    let new = tempfile::tempdir().unwrap();
    drop(SqliteStore::open(new.path()).unwrap());
    assert!(formats.contains(&format_of(new.path())), "this format needs `cargo xtask specimen`");
}

#[test]
fn the_command_line() {
    fn list(path: &str, command: &clap::Command, lines: &mut Vec<String>) {
        lines.push(path.to_owned());
        for arg in command.get_arguments().filter(|arg| arg.get_id() != "help") {
            let values = arg
                .get_value_parser()
                .possible_values()
                .filter(|_| arg.get_action().takes_values());
            let facts = [
                Some(arg.to_string()),
                arg.get_short().map(|letter| format!("-{letter}")),
                arg.is_required_set().then(|| "required".to_owned()),
                arg.get_env().map(|variable| format!("${}", variable.display())),
                arg.get_default_values()
                    .first()
                    .map(|value| format!("default={}", value.display())),
                values.map(|all| {
                    all.map(|value| value.get_name().to_owned()).collect::<Vec<_>>().join("|")
                }),
            ];
            lines.push(format!(
                "{path} {}",
                facts.into_iter().flatten().collect::<Vec<_>>().join(" ")
            ));
        }
        for child in command.get_subcommands().filter(|child| child.get_name() != "help") {
            list(&format!("{path} {}", child.get_name()), child, lines);
        }
    }
    let (mut command, mut lines) = (Cli::command(), Vec::new());
    command.build();
    list("macp", &command, &mut lines);
    insta::assert_snapshot!(lines.join("\n"));
}

/// Each route, with what a caller with no credential gets from it.
#[tokio::test]
async fn the_http_routes() {
    let server = TestServer::with_tokens(&json!({ "someone": {} }), &[]).await;
    let pages = [
        "/healthz",
        "/readyz",
        "/.well-known/macp.json",
        "/console/sign-in",
        "/console/oidc/callback",
    ];
    let mut routes =
        Vec::from(pages.map(|path| (path.to_owned(), "GET".to_owned(), String::new())));
    for service in PROTOS.services() {
        routes.extend(
            service.methods().map(|method| {
                (format!("/macp/v1/{}", method.name()), "POST".into(), String::new())
            }),
        );
    }
    for (path, methods) in macp_runtime::openapi()["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let query = operation["parameters"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|parameter| parameter["in"] == "query");
            let names: Vec<_> =
                query.map(|parameter| parameter["name"].as_str().unwrap()).collect();
            routes.push((format!("/gate/v1{path}"), method.to_uppercase(), names.join(" ")));
        }
    }
    routes.sort();

    let mut lines = Vec::new();
    for (path, method, query) in routes {
        let request = web().request(method.parse().unwrap(), server.url(&path));
        let status = request
            .header("content-type", "application/json")
            .body("{}")
            .send()
            .await
            .unwrap()
            .status();
        assert!(![404, 405].contains(&status.as_u16()), "{method} {path}");
        lines.push(format!("{} {method:4} {path} {query}", status.as_u16()).trim_end().to_owned());
    }
    insta::assert_snapshot!(lines.join("\n"));
}

/// People bookmark these, and notifications link to them. Only after a sign-in does an unknown path show.
#[tokio::test]
async fn the_console_pages() {
    const UNKNOWN: &str = "the console has no such page";
    let server = TestServer::start(&[]).await;
    let mut browser = Browser::signed_in(&server.url(""), "someone").await;
    browser.get("/nowhere").await.says(UNKNOWN);
    for path in [
        "",
        "/reviews",
        "/decisions",
        "/decisions.csv",
        "/decisions/ID",
        "/decisions/ID/evidence",
        "/sessions",
        "/sessions/ID",
        "/sessions/ID/evidence",
        "/policies",
        "/policy",
        "/halts",
        "/audit",
    ] {
        browser.get(path).await.lacks(UNKNOWN);
    }
}
