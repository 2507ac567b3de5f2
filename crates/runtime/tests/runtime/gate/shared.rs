//! The gate on a store that it shares with another node.

use std::sync::{Arc, Mutex};

use futures_util::{FutureExt, future::BoxFuture};
use macp_conformance::{
    InProcess,
    faulty::{Faults, Faulty, Moment},
    refunds::*,
    sample::LEAD,
};
use macp_policy::gate::Command;
use macp_runtime::{
    engine::Options,
    store::{SqliteStore, StoreError},
};
use macp_types::{Timestamp, gate::Remark};

use super::{Desk, who};

#[derive(Default)]
struct Meanwhile {
    /// Happens once, while the answer of the next read is on its way.
    work: Mutex<Option<BoxFuture<'static, ()>>>,
    now: Mutex<Option<Timestamp>>,
}

#[async_trait::async_trait]
impl Faults for Meanwhile {
    async fn at(&self, moment: Moment) -> Result<(), StoreError> {
        let work = self.work.lock().unwrap().take_if(|_| moment == Moment::AfterRead);
        if let Some(work) = work {
            work.await;
        }
        Ok(())
    }

    fn now(&self) -> Option<Timestamp> {
        *self.now.lock().unwrap()
    }
}

async fn node_on(inner: Arc<SqliteStore>) -> (Arc<Faulty<Meanwhile>>, Desk) {
    let store = Arc::new(Faulty { inner, faults: Meanwhile::default(), is_shared: true });
    let desk = Desk(InProcess::on(store.clone(), Options::default()).await.unwrap());
    desk.publish(POLICY).await;
    (store, desk)
}

#[tokio::test]
async fn the_stores_clock_ends_a_permission_that_the_nodes_clock_would_still_grant() {
    let (store, desk) = node_on(Arc::new(SqliteStore::in_memory().unwrap())).await;
    let view = desk.ask(1).await;
    *store.faults.now.lock().unwrap() = view.record.expires_utc.map(|utc| utc.0);
    assert_eq!(desk.act(LEAD, &view, redeem(refund(1), "k")).await, "expired");
}

#[tokio::test]
async fn evidence_of_two_decisions_never_has_a_later_change_without_an_earlier_one() {
    let inner = Arc::new(SqliteStore::in_memory().unwrap());
    let ((store, desk), (_, other)) = (node_on(inner.clone()).await, node_on(inner).await);
    let (denied, until) = (desk.ask(30_000).await, desk.0.engine.now().plus(60_000));
    let id = denied.record.decision_id.clone();
    let allowed = desk.0.engine.act(&who("controller"), &id, overrule(until)).await.unwrap();
    let about = allowed.record.decision_id.clone();

    let changes = async move {
        assert_eq!(other.act(LEAD, &allowed, redeem(refund(30_000), "k")).await, "redeemed");
        let review = Command::OpenReview(Remark { reason: "afterwards".into() });
        assert_eq!(other.act(LEAD, &denied, review).await, "denied");
    };
    *store.faults.work.lock().unwrap() = Some(changes.boxed());
    let bundle = desk.0.engine.evidence(&who("observer"), &about).await.unwrap();
    let text = serde_json::to_string(&bundle.decisions).unwrap();
    assert_eq!((text.contains("afterwards"), text.contains("redeemed")), (true, true));
}
