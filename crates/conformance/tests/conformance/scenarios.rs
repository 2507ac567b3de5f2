use macp_conformance::{SCENARIOS, corpus::Corpus};
use macp_modes::Modes;

/// The snapshots hold the wording of every refusal, so that a change to one shows in review.
#[tokio::test]
async fn every_scenario_passes_in_process() {
    let report =
        Corpus::load(&[SCENARIOS]).unwrap().run_in_process(&Modes::built_in()).await.unwrap();
    assert!(report.is_success(), "{report}");
    for (group, runs) in &report.0 {
        let transcripts: Vec<_> =
            runs.iter().map(|(name, run)| format!("# {name}\n{}", run.transcript)).collect();
        insta::assert_snapshot!(group.as_str(), transcripts.join("\n"));
    }
}
