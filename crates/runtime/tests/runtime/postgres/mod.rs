//! Real processes on a real PostgreSQL. `cargo xtask postgres` runs these.

mod audit;
mod budgets;
mod compatibility;
mod connecting;
mod faults;
mod gateway;
mod nodes;
mod store;

use std::process::Command;

use macp_conformance::{Postgres, Remote, ServerProcess, refunds};
use macp_runtime::client::Gate;
use tempfile::TempDir;

use crate::support::{serve, tokens};

struct Cluster {
    database: Postgres,
    /// Holds the keys that the nodes share.
    folder: TempDir,
}

struct Node {
    process: ServerProcess,
    remote: Remote,
    gate: Gate,
}

impl Cluster {
    fn new() -> Self {
        Self { database: Postgres::start().unwrap(), folder: tempfile::tempdir().unwrap() }
    }

    fn command(&self) -> Command {
        let mut command = serve(self.folder.path());
        command.env("MACP_DATABASE_URL", self.database.url());
        command
    }

    /// Nodes that start together.
    async fn nodes<const N: usize>(&self, variables: &[(&str, &str)]) -> [Node; N] {
        let start =
            || ServerProcess::start(self.command().envs(variables.iter().copied())).unwrap();
        let processes = std::thread::scope(|scope| {
            [(); N].map(|()| scope.spawn(start)).map(|thread| thread.join().unwrap())
        });
        let nodes = futures_util::future::join_all(processes.map(Node::new)).await;
        nodes.try_into().ok().unwrap()
    }

    /// Two nodes with the refund policy and its people.
    async fn gated(&self, variables: &[(&str, &str)]) -> [Node; 2] {
        let cast = tokens(&refunds::cast());
        let nodes: [Node; 2] =
            self.nodes(&[&[("MACP_AUTH_TOKENS_JSON", cast.as_str())], variables].concat()).await;
        nodes[0]
            .gate
            .with_token("admin")
            .publish(refunds::POLICY, macp_policy::gate::Format::Yaml)
            .await
            .unwrap();
        nodes
    }

    async fn sql(&self) -> tokio_postgres::Client {
        let (client, connection) =
            tokio_postgres::connect(&self.database.url(), tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }
}

impl Node {
    async fn new(process: ServerProcess) -> Self {
        Self {
            remote: Remote::connect(&process.grpc_url()).await.unwrap(),
            gate: Gate::new(&process.http_url(), None).unwrap(),
            process,
        }
    }
}
