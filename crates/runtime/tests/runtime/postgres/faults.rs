use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::{TryStreamExt, future::join_all};
use macp_conformance::{
    Remote, Target, refunds,
    sample::{DecisionSession, LEAD},
};
use macp_runtime::client::ClientError;
use macp_types::{
    ErrorCode,
    wire::{Envelope, stream_session_response::Response},
};
use tokio::time::sleep;

use super::Cluster;
use crate::support::{accept, code, eventually, macp, send, until, web};

#[tokio::test]
async fn while_the_database_is_away_callers_are_told_to_retry_and_then_it_all_works() {
    let cluster = Cluster::new();
    let [node, _] = cluster.gated(&[]).await;
    let (session, request, gate) =
        (DecisionSession::random(), refunds::request(1), node.gate.with_token(LEAD));
    let probe = async |path| {
        web()
            .get(format!("{}/{path}", node.process.http_url()))
            .send()
            .await
            .unwrap()
            .status()
            .as_u16()
    };
    accept(&node.remote, [session.start()]).await;

    cluster.database.crash().unwrap();
    assert_eq!(code(send(&node.remote, session.proposal(0)).await), ErrorCode::InternalError);
    assert!(node.remote.state(LEAD, &session.id).await.is_err(), "not even from the cache");
    assert!(
        matches!(gate.decide(&request).await, Err(ClientError::Refused(error)) if error.code.is_retryable())
    );
    assert_eq!((probe("readyz").await, probe("healthz").await), (503, 200));
    until(async || node.process.log().contains("Connection refused")).await;

    cluster.database.recover().unwrap();
    until(async || probe("readyz").await == 200).await;
    accept(&node.remote, [session.proposal(0)]).await;
    gate.decide(&request).await.unwrap();
}

#[tokio::test]
async fn a_commit_whose_answer_is_lost_makes_its_retry_a_duplicate() {
    let cluster = Cluster::new();
    let ([one, other], session, sql) =
        (cluster.nodes(&[]).await, DecisionSession::random(), cluster.sql().await);
    accept(&one.remote, [session.start()]).await;
    // Waiting for a standby that never comes holds an append after its commit, and before its answer.
    let set_standby = async |name: &str| {
        sql.batch_execute(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'"))
            .await
            .unwrap();
        sql.batch_execute("SELECT pg_reload_conf(), pg_sleep(1)").await.unwrap();
    };
    set_standby("never").await;
    let cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%macp.append%'";
    let (lost, ()) = tokio::join!(
        send(&one.remote, session.proposal(0)),
        until(async || !sql.query(cut, &[]).await.unwrap().is_empty())
    );
    assert_eq!(code(lost), ErrorCode::InternalError);
    set_standby("").await;

    for node in [&one, &other] {
        assert!(send(&node.remote, session.proposal(0)).await.unwrap().duplicate);
    }
    assert_eq!(
        one.remote.history(LEAD, &session.id).await.unwrap(),
        [session.start(), session.proposal(0)]
    );
}

/// Clients behind a load balancer, which retry on the next node.
struct Load {
    nodes: Mutex<Vec<Remote>>,
    turn: AtomicUsize,
    acknowledged: AtomicUsize,
    retries: AtomicUsize,
    stops: AtomicBool,
}

impl Load {
    fn node(&self) -> Remote {
        let nodes = self.nodes.lock().unwrap();
        nodes[self.turn.fetch_add(1, Ordering::Relaxed) % nodes.len()].clone()
    }

    async fn deliver(&self, envelope: &Envelope) {
        loop {
            match self.node().send(LEAD, envelope.clone()).await.map(|ack| ack.error) {
                Ok(None) => break,
                Ok(Some(error)) => assert_eq!(error.code, "INTERNAL_ERROR", "{error:?}"),
                Err(_) => {}
            }
            self.retries.fetch_add(1, Ordering::Relaxed);
            sleep(Duration::from_millis(20)).await;
        }
        self.acknowledged.fetch_add(1, Ordering::Relaxed);
    }

    async fn write(&self, session: &DecisionSession) -> Vec<Envelope> {
        let mut sent = Vec::new();
        while !self.stops.load(Ordering::Relaxed) {
            sent.push(if sent.is_empty() { session.start() } else { session.proposal(sent.len()) });
            self.deliver(&sent[sent.len() - 1]).await;
        }
        self.deliver(&session.commitment()).await;
        [sent, vec![session.commitment()]].concat()
    }

    /// Resumes as real clients do, by counting.
    async fn follow(&self, session: &DecisionSession) -> Vec<Envelope> {
        let mut heard = Vec::new();
        while heard.last() != Some(&session.commitment()) {
            if let Ok(mut frames) =
                self.node().subscribe(LEAD, &session.id, heard.len() as u64).await
            {
                while let Ok(Some(frame)) = frames.try_next().await
                    && let Some(Response::Envelope(envelope)) = frame.response
                {
                    heard.push(envelope);
                    if heard.last() == Some(&session.commitment()) {
                        break;
                    }
                }
            }
            sleep(Duration::from_millis(20)).await;
        }
        heard
    }

    async fn progresses(&self) {
        let goal = self.acknowledged.load(Ordering::Relaxed) + 200;
        until(async || self.acknowledged.load(Ordering::Relaxed) > goal).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_repeated_across_killed_nodes_and_database_crashes() {
    let cluster = Cluster::new();
    let mut nodes = cluster.nodes::<2>(&[]).await;
    let load = std::sync::Arc::new(Load {
        nodes: Mutex::new(nodes.iter().map(|node| node.remote.clone()).collect()),
        turn: 0.into(),
        acknowledged: 0.into(),
        retries: 0.into(),
        stops: false.into(),
    });
    let clients = (0..12).map(|_| {
        let (load, session) = (load.clone(), DecisionSession::random());
        tokio::spawn(
            async move { (tokio::join!(load.write(&session), load.follow(&session)), session) },
        )
    });
    let clients: Vec<_> = clients.collect();
    for round in 0..4 {
        load.progresses().await;
        nodes[round % 2].process.child().kill().unwrap();
        load.progresses().await;
        cluster.database.crash().and_then(|()| cluster.database.recover()).unwrap();
        [nodes[round % 2]] = cluster.nodes(&[]).await;
        load.nodes.lock().unwrap()[round % 2] = nodes[round % 2].remote.clone();
    }
    load.stops.store(true, Ordering::Relaxed);

    for client in eventually(join_all(clients)).await {
        let ((sent, heard), session) = client.unwrap();
        assert!(sent == heard, "{} were acknowledged, and {} heard", sent.len(), heard.len());
        assert!(sent == nodes[0].remote.history(LEAD, &session.id).await.unwrap());
    }
    assert!(load.retries.load(Ordering::Relaxed) > 0);
    assert_eq!(
        macp(cluster.folder.path(), "verify", &[("MACP_DATABASE_URL", &cluster.database.url())])
            .code,
        0
    );
}
