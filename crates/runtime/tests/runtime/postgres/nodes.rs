//! What works on one node works across two.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::join_all;
use macp_conformance::{
    InProcess, Outcome, SCENARIOS, ServerProcess, Target,
    corpus::Corpus,
    faulty::Faulty,
    refunds,
    sample::{self, DecisionSession, LEAD, VOTERS},
};
use macp_modes::Modes;
use macp_policy::gate::Format;
use macp_runtime::{
    auth::Identity, client::ClientError, engine::Options, kernel::Control, store::PostgresStore,
};
use macp_types::{
    ErrorCode,
    gate::{GateCode, Status},
    json,
    wire::{stream_session_response::Response, *},
};
use prost::Message;

use super::Cluster;
use crate::{
    console::Browser,
    support::{accept, code, eventually, next, send, unanimous},
    webhooks::Receiver,
};

/// A load balancer at its least sticky.
struct Alternating<T>([T; 2], AtomicUsize);

impl<T> Alternating<T> {
    fn next(&self) -> &T {
        &self.0[self.1.fetch_add(1, Ordering::Relaxed) % 2]
    }
}

#[async_trait]
impl<T: Target> Target for Alternating<T> {
    fn in_process(&self) -> Option<&InProcess> {
        self.0[0].in_process()
    }

    async fn register_policy(&self, agent: &str, policy: PolicyDescriptor) -> anyhow::Result<()> {
        if let Some(local) = self.in_process() {
            // An earlier scenario may have used the id.
            let _ = local
                .engine
                .unregister_policy(&Identity::dev(agent), policy.policy_id.clone())
                .await;
        }
        self.next().register_policy(agent, policy).await
    }

    async fn send(&self, agent: &str, envelope: Envelope) -> anyhow::Result<Ack> {
        self.next().send(agent, envelope).await
    }

    async fn control(
        &self,
        agent: &str,
        session_id: &str,
        control: Control,
    ) -> anyhow::Result<Ack> {
        self.next().control(agent, session_id, control).await
    }

    // Reads ask both, which also keeps them from putting every message on one node.
    async fn state(&self, agent: &str, session_id: &str) -> anyhow::Result<SessionState> {
        let (one, other) = (
            self.next().state(agent, session_id).await,
            self.next().state(agent, session_id).await,
        );
        assert_eq!(one.as_ref().ok(), other.as_ref().ok());
        one
    }

    async fn history(&self, agent: &str, session_id: &str) -> anyhow::Result<Vec<Envelope>> {
        let (one, other) = (
            self.next().history(agent, session_id).await,
            self.next().history(agent, session_id).await,
        );
        assert_eq!(one.as_ref().ok(), other.as_ref().ok());
        one
    }
}

#[tokio::test]
async fn every_scenario_passes_on_alternating_nodes() {
    let cluster = Cluster::new();
    let nodes = cluster.nodes::<2>(&[]).await;
    let target = Alternating(nodes.each_ref().map(|node| node.remote.clone()), AtomicUsize::new(0));
    let report = Corpus::load(&[SCENARIOS]).unwrap().run(&target, &Modes::built_in()).await;
    assert!(report.is_success(), "{report}");

    // A few set the clock, which takes two engines in this process.
    let inner = Arc::new(PostgresStore::open(&cluster.database.url(), 4).await.unwrap());
    drop(nodes);
    let store = Arc::new(Faulty { inner, faults: (), is_shared: true });
    let one = InProcess::on(store, Options { accept_new_keys: true, ..Options::default() })
        .await
        .unwrap();
    let target = Alternating([one.restarted().await.unwrap(), one], AtomicUsize::new(0));
    let report = Corpus::load(&[SCENARIOS]).unwrap().run(&target, &Modes::built_in()).await;
    assert!(
        report.0.values().flatten().all(|(_, run)| run.outcome == Outcome::Passed(vec![])),
        "{report}"
    );
}

#[tokio::test]
async fn racing_votes_commitments_and_redemptions_have_one_winner() {
    let cluster = Cluster::new();
    let nodes = cluster.gated(&[]).await;
    let race = async |envelopes: Vec<Envelope>| {
        let acks = join_all(
            envelopes
                .into_iter()
                .zip(nodes.iter().cycle())
                .map(|(envelope, node)| send(&node.remote, envelope)),
        )
        .await;
        assert!(
            acks.iter().all(|ack| ack
                .as_ref()
                .err()
                .is_none_or(|refusal| refusal.code != ErrorCode::InternalError)),
            "{acks:?}"
        );
        acks.iter().flatten().filter(|ack| !ack.duplicate).count()
    };
    let variants = |envelope: Envelope| {
        (0..4).map(move |number| Envelope {
            message_id: format!("{}-{}", envelope.message_id, number / 2),
            ..envelope.clone()
        })
    };
    for _ in 0..10 {
        let session = DecisionSession::random();
        assert_eq!(race(vec![session.start(); 4]).await, 1);
        accept(
            &nodes[1].remote,
            [session.proposal_with(0, json::of(&refunds::refund(10)).to_string().into())],
        )
        .await;
        assert_eq!(
            race(
                VOTERS.iter().flat_map(|voter| variants(session.vote(voter, "APPROVE"))).collect()
            )
            .await,
            3
        );
        let commitment =
            CommitmentPayload { authority_scope: "refunds".into(), ..sample::commitment() };
        assert_eq!(
            race(variants(session.envelope(LEAD, "Commitment", "c", &commitment)).collect()).await,
            1
        );
        let [one, other] = &join_all(
            nodes
                .iter()
                .map(|node| async { node.remote.history(LEAD, &session.id).await.unwrap() }),
        )
        .await[..] else {
            panic!()
        };
        assert!(one == other && one.len() == 6);

        let id = &nodes[0]
            .gate
            .with_token(LEAD)
            .decide(&refunds::request(1))
            .await
            .unwrap()
            .record
            .decision_id;
        let attempts = (0..10).zip(nodes.iter().cycle()).map(|(key, node)| async move {
            node.gate
                .with_token("executor")
                .act(id, &refunds::redeem(refunds::refund(1), &key.to_string()))
                .await
        });
        let lost = join_all(attempts).await.into_iter().filter_map(Result::err);
        assert_eq!(
            lost.inspect(|error| assert!(
                error.to_string().starts_with("already-redeemed"),
                "{error}"
            ))
            .count(),
            9
        );
    }
}

#[tokio::test]
async fn streams_watches_and_waits_cross_nodes_also_when_notifications_are_lost() {
    let cluster = Cluster::new();
    let [near, far] = cluster.gated(&[]).await;
    for deaf in [false, true] {
        if deaf {
            let mute = "CREATE OR REPLACE FUNCTION pg_catalog.pg_notify(text, text) RETURNS void LANGUAGE sql AS ''";
            cluster.sql().await.batch_execute(mute).await.unwrap();
        }
        let (client, session) = (near.remote.0.with_token(LEAD), DecisionSession::random());
        let mut sessions = client.watch(WatchSessionsRequest::default()).await.unwrap();
        let mut policies = client.watch(WatchPoliciesRequest::default()).await.unwrap();
        next(&mut policies).await;
        accept(&far.remote, [session.start()]).await;
        let mut frames = near.remote.subscribe(LEAD, &session.id, 0).await.unwrap();
        for (number, envelope) in session.whole().into_iter().enumerate() {
            accept(&far.remote, (number > 0).then(|| envelope.clone())).await;
            assert_eq!(next(&mut frames).await.response, Some(Response::Envelope(envelope)));
        }
        let mut events = Vec::new();
        while events.len() < 2 {
            events.extend(
                next(&mut sessions)
                    .await
                    .event
                    .filter(|event| event.session.as_ref().unwrap().session_id == session.id)
                    .map(|event| event.event_type()),
            );
        }
        assert_eq!(
            events,
            [
                session_lifecycle_event::EventType::Created,
                session_lifecycle_event::EventType::Resolved
            ]
        );

        let policy = unanimous(&format!("policy.{deaf}"));
        far.remote.register_policy("admin", policy.clone()).await.unwrap();
        assert!(
            next(&mut policies)
                .await
                .descriptors
                .iter()
                .any(|descriptor| descriptor.policy_id == policy.policy_id)
        );

        let pending = far.gate.with_token(LEAD).decide(&refunds::request(100)).await.unwrap();
        let (id, waiter) = (&pending.record.decision_id, near.gate.with_token(LEAD));
        let approve = async {
            tokio::time::sleep(Duration::from_millis(200)).await;
            far.gate.with_token("lead").act(id, &refunds::approve(&pending)).await.unwrap()
        };
        assert_eq!(
            tokio::join!(eventually(waiter.decision(id, Duration::from_hours(1))), approve)
                .0
                .unwrap()
                .status,
            Status::Approved
        );
    }
}

#[tokio::test]
async fn a_signal_far_over_the_size_of_a_notification_crosses_nodes_once() {
    let cluster = Cluster::new();
    let nodes = cluster.nodes::<2>(&[]).await;
    let sql = cluster.sql().await;
    crate::support::until(async || {
        sql.query("SELECT FROM pg_stat_activity WHERE query = 'LISTEN macp'", &[])
            .await
            .unwrap()
            .len()
            == 2
    })
    .await;
    let mut watches = join_all(nodes.iter().map(|node| async {
        node.remote.0.with_token("any").watch(WatchSignalsRequest::default()).await.unwrap()
    }))
    .await;
    for size in [900_000, 1] {
        let payload =
            SignalPayload { signal_type: "note".into(), data: vec![7; size], ..Default::default() }
                .encode_to_vec();
        let signal = Envelope {
            message_type: "Signal".into(),
            mode: String::new(),
            session_id: String::new(),
            payload,
            ..DecisionSession::random().start()
        };
        accept(&nodes[0].remote, [signal.clone()]).await;
        for watch in &mut watches {
            assert!(next(watch).await.envelope.as_ref() == Some(&signal));
        }
    }
}

#[tokio::test]
async fn no_node_goes_by_a_policy_that_another_has_replaced() {
    let cluster = Cluster::new();
    let nodes = cluster.gated(&[]).await;
    // With no news, only the appends' own assertions can keep a node honest.
    cluster.sql().await.batch_execute("CREATE OR REPLACE FUNCTION pg_catalog.pg_notify(text, text) RETURNS void LANGUAGE sql AS ''").await.unwrap();
    for version in 2..12 {
        let (publisher, other) = (
            nodes[version as usize % 2].gate.with_token("admin"),
            nodes[1 - version as usize % 2].gate.with_token(LEAD),
        );
        let allowed = other.decide(&refunds::request(1)).await.unwrap();
        publisher.publish(&refunds::policy_version(version), Format::Yaml).await.unwrap();
        if version % 4 < 2 {
            assert_eq!(
                other.decide(&refunds::request(1)).await.unwrap().record.policy_version,
                version.to_string()
            );
        }
        let redeemed =
            other.act(&allowed.record.decision_id, &refunds::redeem(refunds::refund(1), "k")).await;
        assert!(
            matches!(redeemed, Err(ClientError::Refused(error)) if error.code == GateCode::PolicySuperseded)
        );
    }
    let session = DecisionSession { policy: "policy.late".into(), ..DecisionSession::random() };
    assert_eq!(
        code(send(&nodes[1].remote, session.start()).await),
        ErrorCode::UnknownPolicyVersion
    );
    nodes[0].remote.register_policy("admin", unanimous("policy.late")).await.unwrap();
    accept(&nodes[1].remote, [session.start()]).await;
}

#[tokio::test]
async fn whichever_node_is_alive_handles_deadlines_webhooks_and_sign_ins() {
    let (cluster, (receiver, file)) =
        (Cluster::new(), Receiver::start(serde_json::json!({})).await);
    let (cast, sql) = (crate::support::tokens(&refunds::cast()), cluster.sql().await);
    let variables =
        [("MACP_WEBHOOKS_FILE", file.path().to_str().unwrap()), ("MACP_AUTH_TOKENS_JSON", &cast)];
    let [first] = cluster.nodes(&variables).await;
    first
        .gate
        .with_token("admin")
        .publish(&refunds::POLICY.replace("1800", "2"), Format::Yaml)
        .await
        .unwrap();
    let mut browser = Browser::signed_in(&first.process.http_url(), "lead").await;
    let survivors = cluster.nodes::<2>(&variables).await;
    accept(
        &first.remote,
        (0..20).map(|_| DecisionSession { ttl_ms: 2000, ..DecisionSession::random() }.start()),
    )
    .await;
    first.gate.with_token(LEAD).decide(&refunds::request(100)).await.unwrap();
    drop(first);

    assert_eq!(receiver.accepted(2).await[1]["data"]["status"], "expired");
    let ends = sql
        .query("SELECT DISTINCT position FROM macp.streams WHERE name NOT LIKE 'registry/%'", &[])
        .await
        .unwrap();
    assert_eq!(
        ends.iter().map(|row| row.get(0)).collect::<Vec<i64>>(),
        [2],
        "each deadline is recorded once"
    );
    browser.root = Browser::new(&survivors[1].process.http_url()).root;
    assert!(browser.is_signed_in().await);
}

#[tokio::test]
async fn a_node_with_other_keys_does_not_start() {
    let cluster = Cluster::new();
    let [_first] = cluster.nodes(&[]).await;
    let elsewhere = tempfile::tempdir().unwrap();
    let start = || {
        ServerProcess::start(cluster.command().env("MACP_KEYS_DIR", elsewhere.path()))
            .err()
            .unwrap()
            .to_string()
    };
    assert!(start().contains("has no hashing.key"));
    std::fs::write(elsewhere.path().join("hashing.key"), "ab".repeat(32)).unwrap();
    assert!(start().contains("other keys than those in MACP_KEYS_DIR"));
    std::fs::copy(
        cluster.folder.path().join("keys/hashing.key"),
        elsewhere.path().join("hashing.key"),
    )
    .unwrap();
    assert!(start().contains("receipts may have been signed with"));
}
