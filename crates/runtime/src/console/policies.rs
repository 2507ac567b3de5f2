//! The gate's policies: their versions, and what changed between two.

use std::time::{Duration, Instant};

use askama::Template;
use macp_types::gate::{PolicyList, PolicyView};
use similar::{ChangeTag, TextDiff};

use super::{
    page::{self, Frame},
    visit::{Answer, Visitor},
};
use crate::wording::{self, outline};

const CONTEXT_LINES: usize = 2;
/// Past this, the difference is still right but no longer the shortest.
const DIFF_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Template)]
#[template(path = "policies.html")]
struct List {
    frame: Frame,
    list: PolicyList,
}

#[derive(Template)]
#[template(path = "policy.html")]
struct One {
    frame: Frame,
    policy: PolicyView,
    versions: Vec<PolicyView>,
    /// The version that it is compared with.
    against: Option<String>,
    /// Runs of lines that are added, removed or the same.
    hunks: Vec<Vec<(ChangeTag, String)>>,
    text: String,
}

pub(super) async fn list(visitor: Visitor) -> Answer {
    let list = visitor.engine().policies.list(&visitor.identity).await?;
    page::show(&List { frame: Frame::of(&visitor, "Policies"), list })
}

/// Names are in the query, since an id such as `..` would not survive in a path.
pub(super) async fn one(visitor: Visitor) -> Answer {
    let (engine, identity, id) = (visitor.engine(), &visitor.identity, visitor.exact("id"));
    let named = |field| Some(visitor.exact(field)).filter(|version| !version.is_empty());
    let policy = engine.policies.get(identity, id, named("version")).await?;
    let versions = engine.policies.versions(identity, id).await?.policies;
    let previous = versions
        .iter()
        .skip_while(|version| version.policy_version != policy.policy_version)
        .nth(1);
    let against = named("against")
        .map(str::to_owned)
        .or_else(|| previous.map(|version| version.policy_version.clone()));
    let text = outline(policy.document.as_ref());
    let hunks = match &against {
        Some(version) => hunks(
            &outline(engine.policies.get(identity, id, Some(version)).await?.document.as_ref()),
            &text,
        ),
        None => Vec::new(),
    };
    page::show(&One {
        frame: Frame::of(&visitor, "Policies"),
        policy,
        versions,
        against,
        hunks,
        text,
    })
}

fn hunks(old: &str, new: &str) -> Vec<Vec<(ChangeTag, String)>> {
    let diff = TextDiff::configure().deadline(Instant::now() + DIFF_PATIENCE).diff_lines(old, new);
    let lines = |hunk: &Vec<_>| {
        hunk.iter()
            .flat_map(|op| diff.iter_changes(op))
            .map(|change| (change.tag(), change.value().trim_end_matches('\n').to_owned()))
            .collect()
    };
    diff.grouped_ops(CONTEXT_LINES).iter().map(lines).collect()
}
