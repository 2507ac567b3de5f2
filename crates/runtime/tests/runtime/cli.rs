//! The command line, against a running server.

use std::fs;

use macp_conformance::{
    Remote,
    refunds::{self, POLICY, SECRET},
    sample::{DecisionSession, LEAD},
};
use macp_types::json;
use serde_json::json;

use crate::{
    gate::gated_server,
    support::{Shell, accept, macp},
};

impl Shell<'_> {
    fn ask(&self, amount: u32, code: i32) -> String {
        let action = macp_types::gate::Action {
            resource: "order\u{1b}[2J\u{9b}\u{202e}".into(),
            ..refunds::refund(amount)
        };
        self.write("action.json", &json::of(&action).to_string());
        let view = self.json(LEAD, "decision request action.json", code);
        assert_eq!(view["action"]["resource"], action.resource);
        view["record"]["decisionId"].as_str().unwrap().to_owned()
    }
}

#[tokio::test]
async fn a_decision_goes_from_request_to_verified_evidence() {
    let folder = tempfile::tempdir().unwrap();
    let (server, _) = gated_server(&folder.path().join("data"), &[]).await;
    let shell = Shell { folder: folder.path(), url: server.http_url() };
    let (_, denied, id) = (shell.ask(1, 0), shell.ask(99_999, 6), shell.ask(5000, 5));

    shell.says(
        "lead",
        "decision list --awaiting-me",
        0,
        &format!("{id}  pending  payments.refund on order<U+001B>[2J<U+009B><U+202E>"),
    );
    shell.says("observer", "decision list --limit 2", 0, "These are the newest 2");
    assert!(!shell.run("lead", &format!("decision show {id}"), 0).said().contains(SECRET));
    shell.says("owner", &format!("decision approve {id} --yes"), 3, "separation-of-duties");
    shell.says(
        "lead",
        &format!("decision approve {id}"),
        2,
        "pass --digest with the digest above, or --yes",
    );
    shell.says("lead", &format!("decision approve {id} --digest other"), 3, "action-mismatch");
    let digest = shell.json("lead", &format!("decision show {id}"), 0)["actionDigest"].clone();
    shell.says(
        "lead",
        &format!("decision approve {id} --digest {}", digest.as_str().unwrap()),
        0,
        "support-lead filled by lead, finance open",
    );
    shell.says(
        "finance",
        &format!("decision reject {id} --yes --reason no"),
        0,
        "Rejected by finance as finance: no",
    );

    let permitted = shell.json(
        "controller",
        &format!("decision override {denied} -y --reason urgent --evidence ticket:1"),
        0,
    );
    let permitted = permitted["record"]["decisionId"].as_str().unwrap();
    shell.says("auditor", "decision review", 0, &format!("{permitted}  due in 47 h 59 min"));
    shell.says(
        "auditor",
        &format!("decision review {permitted} --close fine"),
        0,
        "Review closed by auditor: fine",
    );
    shell.says("auditor", "decision review", 0, "No review is open");
    shell.run("auditor", &format!("decision export {permitted} -o bundle.json"), 0);
    shell.write(
        "keys.json",
        &crate::support::web()
            .get(format!("{}/gate/v1/keys", shell.url))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap(),
    );
    shell.says("", "verify bundle.json --keys keys.json", 0, "by an override of controller");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut unread = std::process::Command::new(env!("CARGO_BIN_EXE_macp"));
    unread.args(["decision", "request", "action.json", "--token", LEAD, "--server", &shell.url]);
    assert_eq!(unread.current_dir(shell.folder).stdout(writer).status().unwrap().code(), Some(141));
    shell.says("lead", "decision list --token-file keys.json", 2, "both a token and a token file");

    shell.says("wrong", "decision list", 3, "hint: check MACP_TOKEN");
    shell.says("", "decision list", 2, "no token: set MACP_TOKEN");
    shell.says("lead", "decision list --server http://macp.invalid", 2, "unencrypted");
    drop(server);
    shell.says("lead", "decision list", 4, "hint: check that the server runs");
}

#[tokio::test]
async fn a_policy_is_simulated_published_and_retired() {
    let folder = tempfile::tempdir().unwrap();
    let (server, _) = gated_server(&folder.path().join("data"), &[]).await;
    let shell = Shell { folder: folder.path(), url: server.http_url() };
    let (_, middling, _) = (shell.ask(1, 0), shell.ask(700, 5), shell.ask(5000, 5));
    shell.write("same.yaml", POLICY);
    shell.says(
        "observer",
        "policy simulate same.yaml --strict",
        0,
        "Different: 0. The same: 3. Cannot be judged: 0.",
    );

    shell.says("foreigner", "policy simulate same.yaml --strict", 1, "The same: 0.");
    shell.write("strict.yaml", &refunds::policy_version(2).replace("upTo: 1000", "upTo: 500"));
    let report = shell.json("observer", "policy simulate strict.yaml --strict", 1);
    assert_eq!(
        (&report["same"], &report["different"][0]["decisionId"]),
        (&json!(2), &json!(middling))
    );
    shell.says(
        "observer",
        "policy simulate strict.yaml",
        0,
        "needs 1 support-lead  needs 1 finance, 1 support-lead",
    );
    shell.write(
        "nosy.yaml",
        &POLICY.replace("iban: { type: string,", "iban: { type: string, oneOf: [XX00TEST],"),
    );
    let report = shell.json("observer", "policy simulate nosy.yaml", 0);
    assert_eq!(
        (&report["same"], &report["unjudged"][2]["redacted"]),
        (&json!(0), &json!(["iban"]))
    );

    shell.write("broken.yaml", &POLICY.replace("decision: deny", "decision: no"));
    shell.says("admin", "policy publish broken.yaml", 1, "broken.yaml:51: error:");
    assert_eq!(shell.json("", "policy check broken.yaml", 1)[0]["errors"][0]["line"], 51);
    shell.says("lead", "policy publish strict.yaml", 3, "can_manage_policies");
    shell.says("admin", "policy publish strict.yaml", 0, "refunds 2 is active");
    shell.says("lead", "decision list", 0, "superseded");
    shell.says("lead", "policy list refunds", 0, "refunds  1        inactive");
    shell.says("lead", "policy show refunds 1", 0, "inputs.size.bands[ordinary].upTo = 1000");
    shell.says("admin", "policy retire refunds", 0, "refunds 2 is retired");
    shell.says("admin", "policy list", 0, "has lost its policy");
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_are_listed_shown_watched_and_cancelled() {
    let folder = tempfile::tempdir().unwrap();
    let (server, _) = gated_server(&folder.path().join("data"), &[]).await;
    let (shell, remote) = (
        Shell { folder: folder.path(), url: server.http_url() },
        Remote::connect(&server.grpc_url()).await.unwrap(),
    );
    let [watched, cancelled] = [(); 2].map(|()| DecisionSession::random());
    accept(
        &remote,
        [watched.start(), cancelled.start(), cancelled.proposal_with(0, "\u{1b}[2J".into())],
    )
    .await;

    let mut child = std::process::Command::new(env!("CARGO_BIN_EXE_macp"));
    child.args([
        "session",
        "watch",
        &watched.id,
        "--json",
        "--token",
        LEAD,
        "--server",
        &shell.url,
    ]);
    let mut child = child.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(child.stdout.take().unwrap()));
    assert!(lines.next().unwrap().unwrap().contains("SessionStart"));
    accept(&remote, watched.whole().into_iter().skip(1)).await;
    assert_eq!((lines.count(), child.wait().unwrap().code()), (5, Some(0)));

    shell.says("observer", &format!("session cancel {}", cancelled.id), 3, "neither started");
    shell.says(
        LEAD,
        &format!("session cancel {} --reason enough", cancelled.id),
        0,
        "is cancelled",
    );
    shell.says(LEAD, &format!("session cancel {}", watched.id), 3, "is resolved");
    shell.says(LEAD, &format!("session watch {}", cancelled.id), 0, "The session is cancelled.");
    shell.says(
        "observer",
        &format!("session show {}", cancelled.id),
        0,
        "supporting_data  <U+001B>[2J",
    );
    shell.says(
        "observer",
        "session list --state cancelled --mode decision --from 2020-01-01",
        0,
        &format!("{}  cancelled  decision", cancelled.id),
    );
    assert_eq!(shell.json("observer", "session list", 0)[1]["session_id"], watched.id);
    assert_eq!(shell.json("lead", "session list", 0), json!([]));
    assert_eq!(shell.json(LEAD, &format!("session export {}", watched.id), 0)["about"], watched.id);
}

#[test]
fn the_token_file_is_edited_without_losing_what_is_in_it() {
    let folder = tempfile::tempdir().unwrap();
    let shell = Shell { folder: folder.path(), url: String::new() };
    shell.write(
        "t.json",
        "\u{feff}[{\"_note\": \"kept\", \"token\": \"old-secret\", \"sender\": \"old\"}]\r\n",
    );
    let added: Vec<_> = std::thread::scope(|scope| {
        let threads = [(); 8].map(|()| {
            scope.spawn(|| {
                shell.json(
                    "",
                    "token add bot --role support --tenant acme --acts-for owner --file t.json",
                    0,
                )
            })
        });
        threads.map(|thread| thread.join().unwrap()).into()
    });
    let text = fs::read_to_string(folder.path().join("t.json")).unwrap();
    assert!(
        text.contains("kept")
            && added.iter().all(|entry| !text.contains(entry["token"].as_str().unwrap()))
    );
    let listed = shell.run("", "token list --file t.json", 0).stdout;
    assert!(
        listed.matches("bot     owner     support  acme").count() == 8
            && !listed.contains("old-secret"),
        "{listed}"
    );

    shell.says("", "token revoke bot --file t.json", 1, "`bot` has 8 tokens");
    shell.run("", &format!("token revoke {} --file t.json", added[0]["id"].as_str().unwrap()), 0);
    assert_eq!(
        shell.json("", "token revoke bot --all --file t.json", 0).as_array().unwrap().len(),
        7
    );
    assert_eq!(shell.json("", "token list --file t.json", 0)[0]["sender"], "old");
    shell.says(
        "",
        "token add bot --acts-for owner\t --file t.json",
        1,
        "`acts_for` has space around it",
    );
    shell.write("t.json", "");
    shell.run("", "token add bot --role a,b --mode multi_round --file t.json", 0);
    let entry = &shell.json("", "token list --file t.json", 0)[0];
    assert_eq!(
        (&entry["roles"], &entry["allowed_modes"]),
        (&json!(["a", "b"]), &json!(["ext.multi_round.v1"]))
    );
    shell.write("t.json", "[{");
    shell.says("", "token add bot --file t.json", 1, "t.json: it is not JSON");
}

#[test]
fn the_demo_runs_with_no_set_up_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let run = macp(
        folder.path(),
        "demo --yes",
        &[("TMPDIR", folder.path().to_str().unwrap()), ("MACP_BIND_ADDR", "nonsense")],
    );
    assert_eq!(run.code, 0, "{}", run.said());
    for step in [
        "POLICY_DENIED",
        "amount        240",
        "the session is resolved",
        "Verified:",
        "is redeemed",
        "approved by you",
    ] {
        assert!(run.stdout.contains(step), "no {step:?} in:\n{}", run.stdout);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    assert!(macp(folder.path(), "completions bash", &[]).stdout.contains("--awaiting-me"));
}

#[tokio::test]
async fn an_assistant_is_observed_budgeted_halted_and_forgotten() {
    use macp_conformance::assistant::{credit, mail, policy_version};
    let folder = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(&folder.path().join("data"), &[]).await;
    let shell = Shell { folder: folder.path(), url: server.http_url() };
    shell.write("observing.yaml", &(policy_version(1) + "enforcement: observe\n"));
    for command in [
        "policy check observing.yaml",
        "policy publish observing.yaml",
        "policy list",
        "policy show assistant",
    ] {
        shell.says("admin", command, 0, "enforces nothing");
    }
    shell.write("credit.json", &json!(credit(60)).to_string());
    for _ in 0..3 {
        let id =
            shell.json(LEAD, "decision request credit.json", 0)["record"]["decisionId"].clone();
        gate.with_token(LEAD)
            .act(id.as_str().unwrap(), &refunds::redeem(credit(60), "k"))
            .await
            .unwrap();
    }
    assert_eq!(
        shell.json(LEAD, "decision list --would-be approval-required", 0).as_array().unwrap().len(),
        2
    );
    shell.says(LEAD, "decision request credit.json", 0, "credited  240 (in all, with this action)");

    // A tally that no decision recorded is worked out from what was redeemed.
    shell.write(
        "wider.yaml",
        &policy_version(2)
            .replace("credited", "given")
            .replace("upTo: 100", "upTo: 130")
            .replace("given: 80", "given: 110"),
    );
    shell.says(
        "observer",
        "policy simulate wider.yaml",
        0,
        "Different: 2. The same: 2. Cannot be judged: 0.",
    );

    shell.write("2.yaml", &policy_version(2));
    shell.write("3.yaml", &policy_version(3));
    shell.write("mail.json", &json!(mail("a@example.com")).to_string());
    shell.says("admin", "policy publish 2.yaml", 0, "is active");
    let id = shell.json(LEAD, "decision request mail.json --justification urgent", 5)["record"]["decisionId"].clone();
    shell.says(
        "admin",
        "policy publish 3.yaml --keep-open --dry-run",
        0,
        "that would be kept: 1. Superseded: 0.",
    );
    shell.says("admin", "policy publish 3.yaml --keep-open", 0, "Open decisions kept: 1.");
    let id = id.as_str().unwrap();
    shell.says("deputy", &format!("decision show {id}"), 0, "justification  urgent");
    shell.says("admin", &format!("decision forget {id}"), 0, "are erased");
    shell.says("deputy", &format!("decision show {id}"), 0, "(it has been erased)");
    shell.says("executor", &format!("decision claim {id}"), 3, "not-permitted");

    shell.says(
        "guard",
        "halt --reason wild --tenant acme --tool mail.send",
        0,
        "halt:1 stops the tool mail.send in acme",
    );
    shell.says(LEAD, "decision request mail.json", 3, "macp halt list");
    shell.says(LEAD, "halt list", 0, "wild");
    shell.says("guard", "halt lift halt:1", 3, "forbidden");
    shell.says("admin", "halt lift halt:1", 0, "is lifted");
    shell.says("admin", "halt", 2, "--reason");
}

#[test]
fn policies_are_checked_against_each_other_and_a_governance_policy_as_one() {
    let folder = tempfile::tempdir().unwrap();
    let shell = Shell { folder: folder.path(), url: "http://127.0.0.1:1".into() };
    shell.write("a.yaml", POLICY);
    shell.write("later.yaml", &refunds::policy_version(2));
    shell.write("b.yaml", &POLICY.replace("policyId: refunds", "policyId: other"));
    let governance = r#"{"policy_id": "policy.x", "mode": "*", "schema_version": 3, "description": "x", "rules": {}}"#;
    shell.write("good.json", governance);
    shell.write("bad.json", &governance.replace("3,", "99,"));
    shell.says(
        "",
        "policy check a.yaml later.yaml good.json",
        0,
        "policy.x is a valid governance policy",
    );
    shell.says("", "policy check a.yaml b.yaml", 1, "`refunds` covers some of the same actions");
    shell.says("", "policy check bad.json", 1, "is a governance policy that is not valid");
    shell.says("", "policy publish good.json", 1, "is a governance policy, for sessions");
}
