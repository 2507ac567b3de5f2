//! A period's evidence in one file.

use macp_conformance::{refunds, sample::LEAD};
use macp_policy::gate::Format;
use macp_runtime::engine::{Clock, SystemClock};

use super::Site;

const EXPORT: &str = "decision export --from 2020-01-01 --to 2200-01-01";
const VERIFY: &str = "verify period.jsonl --keys keys.json";

#[tokio::test]
async fn it_is_one_request_for_all_that_the_caller_may_read() {
    let mut site = Site::start(&[]).await;
    for _ in 0..20 {
        site.ask(5).await;
    }
    let denied = site.ask(30_000).await.record.decision_id;
    site.gate("controller")
        .act(&denied, &refunds::overrule(SystemClock.now().plus(60_000)))
        .await
        .unwrap();
    site.refund().await;
    let mut elsewhere = refunds::request(5);
    elsewhere.action.tenant_ref = "other".into();
    site.gate("foreigner").decide(&elsewhere).await.unwrap();

    site.restart(&[("MACP_MESSAGE_LIMIT_PER_MINUTE", "2")]).await;
    let shell = site.shell();
    for (token, count, whose) in [
        ("observer", "24 decisions", "all the decisions of every tenant\n"),
        ("executor", "23 decisions", "all the decisions of acme\n"),
        ("foreigner", "1 decision", "all the decisions of other\n"),
        ("lead", "1 decision", "all the decisions of acme that lead has a part in"),
        ("bystander", "0 decisions", "that bystander has a part in"),
    ] {
        shell.run(token, &format!("{EXPORT} -o period.jsonl"), 0);
        let said = shell.run("", VERIFY, 0).stdout;
        assert!(said.contains(&format!("the {count} from")) && said.contains(whose), "{said}");
        assert!(!shell.read("period.jsonl").contains(refunds::SECRET));
    }
    shell.run("observer", &format!("{EXPORT} --proofs -o period.jsonl"), 0);
    shell.says("", VERIFY, 0, "24 of them are proven");
    shell.run("executor", "decision export --from 2020-01-01 --to 2021-01-01 -o period.jsonl", 0);
    shell.says("", VERIFY, 0, "the 0 decisions from 2020-01-01T00:00:00Z to 2021-01-01T00:00:00Z");
    shell.says(LEAD, "decision export --from 2021-01-01 --to 2020-01-01", 2, "before --to");
}

#[tokio::test]
async fn a_file_that_is_damaged_cut_or_foreign_or_lacks_a_decision_is_called_so() {
    let (site, other) = (Site::start(&[]).await, Site::start(&[]).await);
    for _ in 0..3 {
        site.refund().await;
    }
    let shell = site.shell();
    let text = shell.run("observer", EXPORT, 0).stdout;
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let pick = |places: &[usize]| places.iter().map(|place| lines[*place]).collect::<String>();
    let fewer = pick(&[0, 1, 3, 4]);
    for (changed, fault) in [
        (fewer.clone(), "`/count` is 3, but the file holds 2 decisions: some were taken out"),
        (fewer.replace(r#""count":3"#, r#""count":2"#), "`/signature` does not match"),
        (pick(&[0, 2, 3, 4]), "a decision was taken out"),
        (pick(&[0, 1, 2, 2, 4]), "`/digest` does not match"),
        (pick(&[1, 2, 3, 4]), "the export is cut short: it does not begin"),
        (text.replace("macp-period/1", "macp-period/2"), "the export is foreign"),
        (pick(&[0, 1, 2, 3]), "the export is cut short"),
        (pick(&[0, 1, 2, 3, 4, 3]), "goes on after its signed statement"),
        (text.split_at(text.len() / 2).0.into(), "the export is cut short"),
        (text.split_at(40).0.into(), "the export is cut short"),
        (
            text.replacen("checked", "ordered", 1),
            "the export is damaged: `/decisions/0/events/1` does not match its hash",
        ),
        (text.replacen("2020-", "2019-", 1), "`/period` is not the one in the first line"),
        (text.replacen(r#""about":"#, r#""note":"fine","about":"#, 1), "unknown field `note`"),
        (other.shell().run("observer", EXPORT, 0).stdout, "the export is foreign"),
    ] {
        shell.write("period.jsonl", &changed);
        shell.says("", VERIFY, 1, fault);
    }
    shell.write("period.jsonl", &format!("\n{text}"));
    shell.run("", VERIFY, 0);
    shell.write("period.jsonl", &format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")));
    shell.run("", VERIFY, 0);
}

#[tokio::test]
async fn a_decision_that_cannot_be_read_is_named_and_not_left_out() {
    let site = Site::start(&[]).await;
    let (id, _) = (site.refund().await, site.refund().await);
    let sql = "UPDATE records SET body = x'00' WHERE position = 2 AND stream = (SELECT key FROM streams WHERE name = ?)";
    site.database().execute(sql, [format!("gate/{id}")]).unwrap();
    site.shell().run("observer", &format!("{EXPORT} -o period.jsonl"), 0);
    site.shell().says(
        "",
        VERIFY,
        1,
        &format!("could not read 1 of the 2 decisions, among them `{id}`"),
    );
}

#[tokio::test]
async fn the_verifier_need_not_remember_every_policy() {
    let site = Site::start(&[]).await;
    for version in 2..8 {
        let long = (0..900).map(|test| {
            format!("  - {{ name: {test}{}, parameters: {{ amount: 1, currency: EUR, iban: x }}, roles: [support], expect: allow }}\n", "x".repeat(250))
        });
        let policy = refunds::policy_version(version) + &long.collect::<Vec<_>>().concat();
        site.gate("admin").publish(&policy, Format::Yaml).await.unwrap();
        site.ask(5).await;
    }
    let shell = site.shell();
    let text = shell.run("observer", EXPORT, 0).stdout;
    assert_eq!(text.matches("forgetPolicies").count(), 1);
    shell.write("period.jsonl", &text);
    shell.says("", VERIFY, 0, "the 6 decisions");
    shell.write("period.jsonl", &text.replace(r#","forgetPolicies":true"#, ""));
    shell.says("", VERIFY, 1, "`/forgetPolicies` is missing");
}
