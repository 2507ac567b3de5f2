//! `macp policy draft` and `macp demo mcp`.

use macp_policy::gate::{Format, NoKey, Publication, tool_action};
use macp_types::gate::Verdict;
use serde_json::{Value, json};

use super::{NEW, ToolServer};
use crate::support::{Run, macp};

async fn draft(tool: &ToolServer, flags: &str) -> Run {
    let words = format!("policy draft t --tenant acme --url {}{flags}", tool.url);
    tokio::task::spawn_blocking(move || macp(&std::env::temp_dir(), &words, &[("KEY", "k")]))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_draft_accepts_what_the_schemas_declare_and_keeps_their_text_as_text() {
    let tool = ToolServer::start(NEW).await;
    let properties = json!({
        "nullable": { "anyOf": [{ "type": "string" }, { "type": "null" }] },
        "either": { "type": ["integer", "null"] },
        "choice": { "type": "string", "enum": ["no", "1", "a: b\n# c"] },
        "open": { "type": "object", "properties": { "a": { "type": "string" } }, "additionalProperties": true },
        "rows": { "type": "array", "items": { "type": "object", "properties": { "n": { "type": "number" }, "null": { "type": "boolean" } }, "required": ["n"] } },
        "a: \"b\"\n\u{202e}": { "$ref": "#/$defs/x", "description": "one\nrules: []\u{85}two\rthree" },
    });
    *tool.tools.lock().unwrap() = vec![
        json!({ "name": "odd: #name", "description": "Hi.\u{2028}enforcement: observe\u{1b}[2J", "inputSchema": { "properties": properties, "required": ["choice", "rows"] } }),
        json!({ "name": "look", "annotations": { "readOnlyHint": true }, "outputSchema": { "type": "array" }, "inputSchema": { "oneOf": [{ "$ref": "#/$defs/a" }], "$defs": { "a": { "properties": { "q": {} } } } } }),
        json!({ "name": "*" }),
    ];
    let answers = |drafted: &Run| {
        assert_eq!((drafted.code, &*drafted.stderr), (0, ""));
        assert!(!drafted.stdout.contains(['\u{1b}', '\u{202e}', '\r']), "{}", drafted.stdout);
        let Publication { policy, warnings, .. } =
            Publication::check(&drafted.stdout, Format::Yaml).unwrap();
        assert!(
            warnings.is_empty()
                && policy.document().enforcement.enforces()
                && policy.document().scope.tool_refs.len() == 2
        );
        let pin = macp_types::gate::tool_digest(tool.tools.lock().unwrap()[1].as_object().unwrap());
        assert_eq!(policy.document().tools["t.look"].definition, Some(pin));
        let odd = json!({ "nullable": null, "either": null, "choice": "a: b\n# c", "open": { "z": 1 }, "rows": [{ "n": 1.5, "null": true }], "a: \"b\"\n\u{202e}": [] });
        [("t.odd: #name", odd), ("t.look", json!({ "q": 1 }))].map(
            |(name, arguments): (_, Value)| {
                let mut action = tool_action("acme", name, "t");
                action.parameters.clone_from(arguments.as_object().unwrap());
                policy.answer(&action, &[], &NoKey).unwrap().verdict
            },
        )
    };
    assert_eq!(answers(&draft(&tool, "").await), [Verdict::ApprovalRequired; 2]);
    assert_eq!(
        answers(&draft(&tool, " --allow-read-only --header X-Key:${KEY}").await),
        [Verdict::ApprovalRequired, Verdict::Allow]
    );
    assert_eq!(tool.seen("tools/list").last().unwrap().0["x-key"], "k");
}

#[test]
fn a_draft_of_a_server_that_does_not_start_prints_nothing_and_says_why() {
    let run = macp(&std::env::temp_dir(), "policy draft t --tenant acme -- /no/such/program", &[]);
    assert!(
        run.code == 1 && run.stdout.is_empty() && run.stderr.contains("cannot be started"),
        "{}",
        run.said()
    );
}

#[test]
fn the_demo_holds_a_write_and_ends_with_verified_evidence() {
    let folder = tempfile::tempdir().unwrap();
    let run = macp(folder.path(), "demo mcp --yes", &[("TMPDIR", folder.path().to_str().unwrap())]);
    let mut rest = run.stdout.as_str();
    for step in [
        "on Friday",
        "it is pending",
        "Wrote the note",
        "its tool    Ship the release today",
        "Verified:",
        "approved by you",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("no `{step}` in {}", run.said())).1;
    }
    assert_eq!((run.code, folder.path().read_dir().unwrap().count()), (0, 0));
}
