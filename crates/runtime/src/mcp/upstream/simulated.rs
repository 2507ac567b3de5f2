//! A tool server in this process.

use futures_util::{StreamExt, stream::FuturesUnordered};

use super::{Failure, Inbox, Input, Queue, ToServer, parse};
use crate::outbound::StandIn;

pub(super) async fn run(server: &dyn StandIn, mut queued: Queue, inbox: &Inbox) {
    let mut answers = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            () = inbox.closed.cancelled() => return,
            Some((message, _)) = queued.recv() => {
                if let ToServer::Message { line, .. } = message {
                    answers.push(server.answer(line));
                }
            }
            Some(answer) = answers.next() => match answer {
                Ok(line) => {
                    if let Some(message) = line.and_then(|line| parse(line.as_bytes())) {
                        inbox.feed(Input::FromServer { message, via: None });
                    }
                }
                Err(error) => return inbox.disconnected(Failure::unknown(error.to_string())),
            },
        }
    }
}
