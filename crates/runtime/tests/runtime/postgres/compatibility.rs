use std::{fs, sync::Arc};

use macp_conformance::{
    faulty::{Faults, Faulty},
    specimen,
};
use macp_runtime::store::{PostgresStore, Write};

use super::Cluster;

/// A specimen lives at its own time, and not at the database's.
struct Timeless;

impl Faults for Timeless {
    fn tamper(&self, writes: &mut Vec<Write>) {
        for write in writes {
            write.valid_until = None;
        }
    }
}

#[tokio::test]
async fn every_released_database_opens_verifies_and_continues() {
    for specimen in crate::compatibility::specimens() {
        let cluster = Cluster::new();
        cluster
            .sql()
            .await
            .batch_execute(&fs::read_to_string(specimen.join("postgres.sql")).unwrap())
            .await
            .unwrap();
        let inner = Arc::new(PostgresStore::open(&cluster.database.url(), 4).await.unwrap());
        let store = Faulty { inner, faults: Timeless, is_shared: true };
        specimen::check(&specimen, Arc::new(store)).await.unwrap();
    }
}
