//! Each RPC, as a call to the engine.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};

use macp_types::wire::*;
use macp_types::{ErrorCode, Refusal, refuse};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream};

use super::{
    generated::macp_runtime_service_server::{MacpRuntimeService, MacpRuntimeServiceServer},
    session_stream::session_stream,
    status::status,
};
use crate::{
    auth::{Authenticator, Identity},
    engine::Engine,
    kernel::{Control, Session},
};

/// Room for the rest of a request whose payload is at the limit.
const ENVELOPE_OVERHEAD: usize = 64 * 1024;

type Reply<T> = Result<Response<T>, Status>;

pub(crate) struct Service {
    engine: Arc<Engine>,
    auth: Arc<Authenticator>,
    stopping: CancellationToken,
}

pub(crate) fn service(
    engine: Arc<Engine>,
    auth: Arc<Authenticator>,
    stopping: CancellationToken,
) -> MacpRuntimeServiceServer<Service> {
    let largest_request = engine.limits().payload_bytes.saturating_add(ENVELOPE_OVERHEAD);
    MacpRuntimeServiceServer::new(Service { engine, auth, stopping })
        .max_decoding_message_size(largest_request)
}

impl Service {
    fn caller<T>(&self, request: Request<T>) -> Result<(Arc<Identity>, T), Status> {
        let caller = self.auth.authenticate(request.metadata().as_ref()).map_err(status)?;
        Ok((caller, request.into_inner()))
    }

    async fn control(
        &self,
        caller: &Identity,
        session_id: String,
        control: Control,
        reason: String,
    ) -> Result<Option<Ack>, Status> {
        self.engine.control(caller, session_id, control, reason).await.map(Some).map_err(status)
    }

    /// Ends a stream when the server stops, with a status that tells the client to reconnect.
    fn until_stopped<T: Send + 'static>(&self, items: BoxStream<T>) -> Response<BoxStream<T>> {
        let stopping = self.stopping.clone();
        let items = items.take_until(stopping.clone().cancelled_owned());
        let farewell =
            stream::once(async move { stopping.is_cancelled() }).filter_map(async |stopped| {
                stopped.then(|| Err(Status::unavailable("the server is shutting down")))
            });
        Response::new(Box::pin(items.chain(farewell)))
    }
}

/// A registry's `ok` and `error`. What concerns the caller or the server is a status instead.
fn in_band(outcome: Result<(), Refusal>) -> Result<(bool, String), Status> {
    let Err(refusal) = outcome else { return Ok((true, String::new())) };
    match refusal.code {
        ErrorCode::Forbidden | ErrorCode::InternalError => Err(status(refusal)),
        ErrorCode::InvalidPolicyDefinition => Ok((false, refusal.to_string())),
        _ => Ok((false, refusal.message)),
    }
}

fn required<T>(field: &str, value: Option<T>) -> Result<T, Status> {
    value.ok_or_else(|| status(refuse!(InvalidRequest, "the request has no `{field}`")))
}

#[async_trait]
impl MacpRuntimeService for Service {
    async fn initialize(&self, request: Request<InitializeRequest>) -> Reply<InitializeResponse> {
        self.engine.initialize(request.get_ref()).map(Response::new).map_err(status)
    }

    async fn send(&self, request: Request<SendRequest>) -> Reply<SendResponse> {
        let caller = self.auth.authenticate(request.metadata().as_ref());
        let envelope = required("envelope", request.into_inner().envelope)?;
        Ok(Response::new(SendResponse { ack: Some(self.engine.send(caller, envelope).await) }))
    }

    async fn stream_session(
        &self,
        request: Request<Streaming<StreamSessionRequest>>,
    ) -> Reply<BoxStream<StreamSessionResponse>> {
        let (caller, frames) = self.caller(request)?;
        Ok(self.until_stopped(session_stream(self.engine.clone(), caller, frames)))
    }

    async fn get_session(&self, request: Request<GetSessionRequest>) -> Reply<GetSessionResponse> {
        let (caller, request) = self.caller(request)?;
        let metadata = self.engine.read_session(&caller, &request.session_id, Session::metadata);
        Ok(Response::new(GetSessionResponse { metadata: Some(metadata.await.map_err(status)?) }))
    }

    async fn cancel_session(
        &self,
        request: Request<CancelSessionRequest>,
    ) -> Reply<CancelSessionResponse> {
        let (caller, it) = self.caller(request)?;
        let ack = self.control(&caller, it.session_id, Control::Cancel, it.reason).await?;
        Ok(Response::new(CancelSessionResponse { ack }))
    }

    async fn suspend_session(
        &self,
        request: Request<SuspendSessionRequest>,
    ) -> Reply<SuspendSessionResponse> {
        let (caller, it) = self.caller(request)?;
        let ack = self.control(&caller, it.session_id, Control::Suspend, it.reason).await?;
        Ok(Response::new(SuspendSessionResponse { ack }))
    }

    async fn resume_session(
        &self,
        request: Request<ResumeSessionRequest>,
    ) -> Reply<ResumeSessionResponse> {
        let (caller, it) = self.caller(request)?;
        let ack = self.control(&caller, it.session_id, Control::Resume, it.reason).await?;
        Ok(Response::new(ResumeSessionResponse { ack }))
    }

    async fn list_modes(&self, _: Request<ListModesRequest>) -> Reply<ListModesResponse> {
        Ok(Response::new(ListModesResponse { modes: self.engine.list_modes() }))
    }

    async fn register_policy(
        &self,
        request: Request<RegisterPolicyRequest>,
    ) -> Reply<RegisterPolicyResponse> {
        let (caller, request) = self.caller(request)?;
        let policy = required("policy_descriptor", request.policy_descriptor)?;
        let (ok, error) = in_band(self.engine.register_policy(&caller, policy).await)?;
        Ok(Response::new(RegisterPolicyResponse { ok, error }))
    }

    async fn unregister_policy(
        &self,
        request: Request<UnregisterPolicyRequest>,
    ) -> Reply<UnregisterPolicyResponse> {
        let (caller, request) = self.caller(request)?;
        let (ok, error) = in_band(self.engine.unregister_policy(&caller, request.policy_id).await)?;
        Ok(Response::new(UnregisterPolicyResponse { ok, error }))
    }

    async fn get_policy(&self, request: Request<GetPolicyRequest>) -> Reply<GetPolicyResponse> {
        let (_, request) = self.caller(request)?;
        let policy = self.engine.get_policy(&request.policy_id).await.map_err(status)?;
        Ok(Response::new(GetPolicyResponse { policy_descriptor: Some(policy) }))
    }

    async fn list_policies(
        &self,
        request: Request<ListPoliciesRequest>,
    ) -> Reply<ListPoliciesResponse> {
        let (_, request) = self.caller(request)?;
        let descriptors = self.engine.list_policies(&request.mode).await.map_err(status)?;
        Ok(Response::new(ListPoliciesResponse { descriptors }))
    }
}
