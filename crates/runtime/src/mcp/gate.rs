//! The gate as a relay's driver sees it: in this process, or at the other end of its API.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use macp_policy::gate::{Command, Decision, Standing};
use macp_types::gate::{GateCode, GateError};

use super::relay::{Answer, Question};
use crate::{
    auth::Identity,
    client::{self, ClientError},
    service::gate::Decisions,
    transaction::Read,
};

/// How long one request over the API waits. Proxies cut longer ones.
const WAIT: Duration = Duration::from_secs(25);

/// It asks as one caller.
#[async_trait]
pub(super) trait Gate: Send + Sync {
    async fn ask(&self, question: &Question) -> Result<Answer, GateError>;
}

/// For one request of a caller.
pub(super) struct Local {
    decisions: Arc<Decisions>,
    caller: Arc<Identity>,
    /// The decision that the request has redeemed, so that its outcome needs no read.
    redeemed: OnceLock<Read<Decision>>,
}

impl Local {
    pub(super) fn new(decisions: Arc<Decisions>, caller: Arc<Identity>) -> Self {
        Self { decisions, caller, redeemed: OnceLock::new() }
    }
}

#[async_trait]
impl Gate for Local {
    async fn ask(&self, question: &Question) -> Result<Answer, GateError> {
        let Self { decisions, caller, redeemed } = self;
        Ok(match question {
            Question::Cover(offer) => {
                Answer::Covered(decisions.covered_tools(caller, offer).await?)
            }
            Question::Call(call) => {
                let (answer, read) = Box::pin(decisions.call(caller, call)).await?;
                if answer.granted {
                    redeemed.get_or_init(|| read);
                }
                Answer::Call(answer)
            }
            Question::Await(id) => Box::pin(decisions.wait(caller, id, std::future::pending()))
                .await
                .map(|_| Answer::Settled)?,
            Question::Recall(id) => Answer::Recalled(Box::pin(decisions.recall(caller, id)).await?),
            Question::Continue(id, round) => {
                Box::pin(decisions.act(caller, id, &Command::Continue(round.clone())))
                    .await
                    .map(|_| Answer::Recorded)?
            }
            Question::Report(id, report) => {
                Box::pin(decisions.conclude_call(caller, id, redeemed.get(), report.clone()))
                    .await
                    .map(|()| Answer::Recorded)?
            }
        })
    }
}

#[async_trait]
impl Gate for client::Gate {
    async fn ask(&self, question: &Question) -> Result<Answer, GateError> {
        let answer = async {
            Ok(match question {
                Question::Cover(offer) => Answer::Covered(self.covered_tools(offer).await?),
                Question::Call(call) => Answer::Call(self.call_tool(call).await?),
                Question::Await(id) => {
                    while Standing::of(&self.decision(id, WAIT).await?) == Standing::AwaitsApproval
                    {
                    }
                    Answer::Settled
                }
                Question::Recall(id) => Answer::Recalled(self.tool_call(id).await?),
                Question::Continue(id, round) => self
                    .act(id, &Command::Continue(round.clone()))
                    .await
                    .map(|_| Answer::Recorded)?,
                Question::Report(id, report) => self
                    .act(id, &Command::Report(report.clone()))
                    .await
                    .map(|_| Answer::Recorded)?,
            })
        };
        answer.await.map_err(|error| match error {
            ClientError::Refused(error) if error.code == GateCode::Unauthenticated => {
                GateError::new(error.code, format!("{}; check MACP_TOKEN", error.message))
            }
            ClientError::Refused(error) => error,
            ClientError::Transport(error) => GateError::new(
                GateCode::Unavailable,
                format!("it cannot be reached: {}", error.root_cause()),
            ),
        })
    }
}
