//! Stores and evidence name a policy by these hashes, so no release may change them.

use macp_policy::gate::{Format, Publication};

#[test]
fn the_example_policies_keep_their_digest_and_meaning() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/policies");
    let hashes = ["data-export", "deploy", "model-route", "refund", "assistant"].map(|name| {
        let text = std::fs::read_to_string(format!("{folder}/{name}.yaml")).unwrap();
        let publication = Publication::check(&text, Format::Yaml).unwrap();
        format!("{name}\n  digest  {}\n  meaning {}", publication.digest(), publication.meaning())
    });
    insta::assert_snapshot!(hashes.join("\n"));
}

#[test]
fn the_manuals_pieces_make_a_policy_that_passes_its_test() {
    let pieces = include_str!("../../../../docs/policies.md").split("```yaml\n").skip(1);
    let text: String = pieces.filter_map(|piece| piece.split("```").next()).collect();
    let example = Publication::check(
        include_str!("../../../../examples/policies/assistant.yaml"),
        Format::Yaml,
    )
    .unwrap();
    let manual = Publication::check(&text, Format::Yaml).unwrap();
    for part in ["scope", "tools", "inputs", "rules"] {
        assert_eq!(manual.document[part], example.document[part]);
    }
}
