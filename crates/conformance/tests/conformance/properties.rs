use macp_conformance::{InProcess, properties::Suite};
use macp_modes::{ModeDef, Modes};
use macp_types::mode_id;
use serde_json::json;

#[test]
fn the_properties_hold_in_every_built_in_mode() {
    let suites = Suite::built_in().unwrap();
    assert!(suites.iter().map(Suite::mode).eq(Modes::built_in().iter().map(ModeDef::name)));
    for suite in suites {
        suite.check().unwrap_or_else(|error| panic!("{}: {error:#}", suite.mode()));
    }
}

#[tokio::test]
async fn a_comparison_finds_a_difference_only_where_there_is_one() {
    let suite = Suite::built_in().unwrap().remove(0);
    let ours = InProcess::new(Modes::built_in()).await.unwrap();
    let same =
        suite.compare([&ours, &InProcess::new(Modes::built_in()).await.unwrap()], 4).await.unwrap();
    assert!(same.answers > 4 && same.differences.is_empty(), "{same:?}");

    let other =
        suite.compare([&ours, &InProcess::new(Modes::empty()).await.unwrap()], 4).await.unwrap();
    assert_eq!(other.differences.len(), 4);
    assert_eq!(other.differences[0].last.answers, ["accepted, open", "MODE_NOT_SUPPORTED"]);
}

#[test]
fn a_suite_that_exercises_too_little_fails() {
    let choices = json!({"Contribute": {"value": [""]}});
    let suite = Suite::new(Modes::built_in(), mode_id::DECISION);
    assert!(suite.choices(&choices).is_err());

    let suite = Suite::new(Modes::built_in(), mode_id::QUORUM).choices(&json!({"Approve": {}}));
    let error = suite.unwrap().check().unwrap_err().to_string();
    assert!(error.starts_with("no generated session accepted"), "{error}");
}
