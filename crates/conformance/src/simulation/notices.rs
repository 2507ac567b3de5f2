//! A webhook's receiver that fails now and then, and what it must have been told in the end.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::ensure;
use async_trait::async_trait;
use macp_runtime::{
    engine::Engine,
    simulated::{self, StandIn},
};
use macp_types::gate::{Status, Verdict, View};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{chaos::Chaos, world::World};

const NEEDED: &str = "approval.needed";
const CLOSED: &str = "decision.closed";
const REDEEMED: &str = "decision.redeemed";
const REVIEWED: &str = "review.opened";
const OVERDUE: &str = "review.overdue";

pub(super) struct Receiver {
    chaos: Arc<Chaos>,
    /// For each decision, the kinds of its notices in the order in which each first came.
    heard: Mutex<BTreeMap<String, Vec<String>>>,
}

impl Receiver {
    pub(super) fn new(chaos: Arc<Chaos>) -> Arc<Self> {
        Arc::new(Self { chaos, heard: Mutex::default() })
    }
}

#[async_trait]
impl StandIn for Receiver {
    async fn answer(&self, message: String) -> anyhow::Result<Option<String>> {
        self.chaos.dawdle().await;
        ensure!(!self.chaos.strikes(30), "the receiver is away");
        let notice: Value = serde_json::from_str(&message)?;
        let [id, kind] = ["/data/decisionId", "/type"].map(|path| {
            notice.pointer(path).and_then(Value::as_str).unwrap_or_default().to_owned()
        });
        let mut heard = self.heard.lock().await;
        let kinds = heard.entry(id).or_default();
        self.chaos.count(if kinds.contains(&kind) { "notices repeated" } else { "notices" });
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
        ensure!(!self.chaos.strikes(30), "its answer is lost");
        Ok(None)
    }
}

pub(super) async fn webhook(
    world: &World,
    engine: Arc<Engine>,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let entry = json!({
        "name": "all", "url": "http://localhost/", "secret": format!("whsec_{}", "A".repeat(32)),
        "events": [NEEDED, CLOSED, REDEEMED, REVIEWED, OVERDUE],
    });
    simulated::webhook(engine, &entry, world.receiver.clone()).await
}

/// Each notice has come, in order, and no other. By now every deadline of `decisions` has passed.
pub(super) async fn check(world: &World, decisions: &[View]) -> anyhow::Result<()> {
    let heard = world.receiver.heard.lock().await;
    for view in decisions {
        let id = &view.record.decision_id;
        let mut kinds: Vec<_> = heard.get(id).into_iter().flatten().map(String::as_str).collect();
        // An approved decision closes again if it lapses, but that kind has come by then.
        let is_asked = view.record.decision == Verdict::ApprovalRequired;
        let expected =
            [(NEEDED, is_asked), (CLOSED, is_asked), (REDEEMED, view.status == Status::Redeemed)];
        let of_review = kinds.extract_if(.., |kind| [REVIEWED, OVERDUE].contains(kind));
        let of_review: Vec<_> = of_review.collect();
        let expected: Vec<_> =
            expected.iter().filter(|(_, is)| *is).map(|(kind, _)| *kind).collect();
        let reviewed: &[&str] = if view.reviews.is_empty() { &[] } else { &[REVIEWED, OVERDUE] };
        ensure!(
            kinds == expected && of_review == reviewed,
            "the notices of {id} were {kinds:?} and {of_review:?}, not {expected:?} and {reviewed:?}"
        );
    }
    let is_known = |id: &String| decisions.iter().any(|view| view.record.decision_id == *id);
    ensure!(heard.keys().all(is_known), "a notice told of a decision that the log lacks");
    Ok(())
}
