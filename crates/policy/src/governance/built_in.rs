//! The policies that every server has (RFC-MACP-0012 section 5).

use std::sync::LazyLock;

use macp_types::{mode_id, wire::PolicyDescriptor};

/// What a session is bound to when it names no policy.
pub const DEFAULT_POLICY_ID: &str = "policy.default";

/// The namespace of the standard profiles, which no other policy may enter.
pub(super) const PROFILE_PREFIX: &str = "policy.std.";

static POLICIES: LazyLock<[PolicyDescriptor; 4]> = LazyLock::new(|| {
    let policy = |id: &str, mode: &str, description: &str, rules: String| PolicyDescriptor {
        policy_id: id.into(),
        mode: mode.into(),
        description: description.into(),
        rules,
        schema_version: 1,
        registered_at_unix_ms: 0,
    };
    let profile = |name: &str, description, threshold: &str, quorum: u8| {
        let rules = format!(
            r#"{{"voting":{{"algorithm":"{name}",{threshold}"quorum":{{"type":"count","value":{quorum}}}}},"commitment":{{"require_vote_quorum":true}}}}"#
        );
        policy(&format!("{PROFILE_PREFIX}{name}"), mode_id::DECISION, description, rules)
    };
    [
        policy(DEFAULT_POLICY_ID, mode_id::ANY, "Only the mode's own rules apply.", "{}".into()),
        profile(
            "majority",
            "At least half of the decisive votes approve.",
            r#""threshold":0.5,"#,
            1,
        ),
        profile(
            "supermajority",
            "At least two vote, and two thirds of the decisive votes approve.",
            r#""threshold":0.6666666666666666,"#,
            2,
        ),
        profile("unanimous", "Every participant approves.", "", 1),
    ]
});

/// The default policy and the three standard profiles, sorted by id.
pub fn built_in_policies() -> &'static [PolicyDescriptor] {
    &*POLICIES
}

pub fn built_in(policy_id: &str) -> Option<&'static PolicyDescriptor> {
    POLICIES.iter().find(|policy| policy.policy_id == policy_id)
}
