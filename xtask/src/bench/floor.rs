//! The floor: a tonic server that checks nothing, and acknowledges once a group-committed SQLite
//! insert is synced. No durable server on these parts can be much faster.

use std::{convert::Infallible, env, path::Path, thread};

use macp_types::wire::{Ack, SendRequest, SendResponse};
use prost::Message;
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};
use tonic::{Status, server::Grpc, transport::Server};
use tonic_prost::ProstCodec;
use tower::service_fn;

type Job = (Vec<u8>, oneshot::Sender<()>);

pub(crate) async fn serve() -> anyhow::Result<()> {
    let db = Connection::open(Path::new(&env::var("MACP_DATA_DIR")?).join("floor.db"))?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (body BLOB)",
    )?;
    let (queue, jobs) = mpsc::channel::<Job>(512);
    thread::spawn(move || commit_forever(db, jobs));

    let send = service_fn(move |request: tonic::Request<SendRequest>| {
        let (queue, (done, synced)) = (queue.clone(), oneshot::channel());
        async move {
            let envelope = request.into_inner().envelope.unwrap_or_default();
            let _ = queue.send((envelope.encode_to_vec(), done)).await;
            synced.await.map_err(|_| Status::internal("the insert failed"))?;
            let ack = Ack {
                ok: true,
                message_id: envelope.message_id,
                session_id: envelope.session_id,
                ..Ack::default()
            };
            Ok(tonic::Response::new(SendResponse { ack: Some(ack) }))
        }
    });
    let service = service_fn(move |request: http::Request<tonic::body::Body>| {
        let send = send.clone();
        async move { Ok::<_, Infallible>(Grpc::new(ProstCodec::default()).unary(send, request).await) }
    });
    Ok(Server::builder().serve(env::var("MACP_BIND_ADDR")?.parse()?, service).await?)
}

fn commit_forever(mut db: Connection, mut jobs: mpsc::Receiver<Job>) -> rusqlite::Result<()> {
    let mut batch = Vec::new();
    while jobs.blocking_recv_many(&mut batch, 512) > 0 {
        let transaction = db.transaction()?;
        for (body, _) in &batch {
            transaction.prepare_cached("INSERT INTO log VALUES (?)")?.execute([body])?;
        }
        transaction.commit()?;
        for (_, done) in batch.drain(..) {
            let _ = done.send(());
        }
    }
    Ok(())
}
