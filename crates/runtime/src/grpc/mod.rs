//! The protocol over gRPC, with health checking and reflection.

mod codec;
mod session_stream;
mod status;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, future::BoxFuture, stream};
use hyper::body::Incoming;
use macp_types::{
    Refusal,
    wire::{FILE_DESCRIPTOR_SET, StreamSessionRequest},
};
use tonic::{Status, Streaming, body::Body, codegen::BoxStream, server::Grpc};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::{ServiceExt, service_fn, util::BoxCloneSyncService};

pub(crate) use codec::Protobuf;
pub(crate) use status::{refusal_of, status};

use crate::{
    api::{self, Access, Api, Call, Routes, Rpc, SERVICE, Unary, Watch, driven},
    listener, telemetry,
};

/// Room for the rest of a request whose payload is at the limit.
const ENVELOPE_OVERHEAD: usize = 64 * 1024;

const HEALTH_TICK: Duration = Duration::from_secs(1);

type Request = http::Request<Incoming>;
type Response = http::Response<Body>;
type Handler = fn(Call, Request) -> BoxFuture<'static, Response>;

pub(crate) struct Service {
    api: Arc<Api>,
    methods: Methods,
    /// Health and reflection, by the names of their services.
    others: HashMap<&'static str, BoxCloneSyncService<Request, Response, Infallible>>,
    health: HealthReporter,
}

#[derive(Default)]
struct Methods(HashMap<&'static str, (Access, Handler)>);

impl Service {
    pub(crate) fn new(api: Arc<Api>) -> anyhow::Result<Self> {
        let mut methods = Methods::default();
        api::add_routes(&mut methods);
        methods.0.insert(StreamSessionRequest::METHOD, (Access::Closed, stream_session));

        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let (health, health_service) = tonic_health::server::health_reporter();
        let others = HashMap::from([
            ("grpc.health.v1.Health", BoxCloneSyncService::new(health_service)),
            (
                "grpc.reflection.v1.ServerReflection",
                BoxCloneSyncService::new(reflection().build_v1()?),
            ),
            (
                "grpc.reflection.v1alpha.ServerReflection",
                BoxCloneSyncService::new(reflection().build_v1alpha()?),
            ),
        ]);
        Ok(Self { api, methods, others, health })
    }

    async fn route(&self, request: Request) -> Response {
        let (service, method) =
            request.uri().path().trim_start_matches('/').split_once('/').unwrap_or_default();
        let Some((name, &(access, handler))) =
            self.methods.0.get_key_value(method).filter(|_| service == SERVICE)
        else {
            let Some(other) = self.others.get(service) else {
                return Status::unimplemented("").into_http();
            };
            let Ok(response) = other.clone().oneshot(request).await;
            return response;
        };
        let observed = telemetry::Request::begin("grpc", name, request.headers());
        let answer = self.api.in_time(async {
            let caller = self.api.auth.grpc(request.headers()).await;
            match caller {
                Err(refusal) if access == Access::Closed => Err(refusal),
                caller => Ok(handler(Call { api: self.api.clone(), caller }, request).await),
            }
        });
        let response = answer.await.flatten().unwrap_or_else(|refusal| status(refusal).into_http());
        observed.end(&self.api.engine.metrics, &response);
        response
    }

    /// Keeps the health service up to date, until it has said that the server is stopping.
    pub(crate) async fn report_health(&self) {
        let mut reported = None;
        loop {
            let (stopping, ready) =
                (self.api.stopping.is_cancelled(), self.api.readiness().await.is_ok());
            if reported.replace(ready) != Some(ready) {
                let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
                self.health.set_service_status("", status).await;
                self.health.set_service_status(SERVICE, status).await;
            }
            if stopping {
                // Ends the watches, which would otherwise hold their connections open.
                self.health.clone().clear_service_status("").await;
                return self.health.clone().clear_service_status(SERVICE).await;
            }
            self.api.stopping.run_until_cancelled(tokio::time::sleep(HEALTH_TICK)).await;
        }
    }
}

impl listener::Handler for Service {
    type Body = Body;

    fn handle(&self, request: Request) -> impl Future<Output = Response> + Send {
        self.route(request)
    }
}

impl Routes for Methods {
    fn unary<R: Unary>(&mut self, access: Access) {
        let handler: Handler = |call, request| {
            let mut grpc = grpc::<R>(&call);
            let answer = service_fn(move |request: tonic::Request<R>| {
                let call = call.clone();
                async move {
                    request
                        .into_inner()
                        .answer(&call)
                        .await
                        .map(tonic::Response::new)
                        .map_err(status)
                }
            });
            async move { grpc.unary(answer, request).await }.boxed()
        };
        self.0.insert(R::METHOD, (access, handler));
    }

    fn watch<R: Watch>(&mut self, access: Access) {
        let handler: Handler = |call, request| {
            let mut grpc = grpc::<R>(&call);
            let answer = service_fn(move |request: tonic::Request<R>| {
                let call = call.clone();
                async move {
                    let items = request.into_inner().watch(&call).await.map_err(status)?;
                    streamed(&call, driven(items).map_err(status)).map_err(status)
                }
            });
            async move { grpc.server_streaming(answer, request).await }.boxed()
        };
        self.0.insert(R::METHOD, (access, handler));
    }
}

fn stream_session(call: Call, request: Request) -> BoxFuture<'static, Response> {
    let mut grpc = grpc::<StreamSessionRequest>(&call);
    let answer = service_fn(move |request: tonic::Request<Streaming<StreamSessionRequest>>| {
        let responses = call
            .caller()
            .map(|it| session_stream::run(call.engine().clone(), it.clone(), request.into_inner()));
        std::future::ready(responses.and_then(|it| streamed(&call, it)).map_err(status))
    });
    async move { grpc.streaming(answer, request).await }.boxed()
}

fn grpc<R: Rpc>(call: &Call) -> Grpc<Protobuf<R::Reply, R>> {
    let largest_request = call.engine().limits().payload_bytes.saturating_add(ENVELOPE_OVERHEAD);
    Grpc::new(Protobuf::default()).max_decoding_message_size(largest_request)
}

/// When the server stops, a stream ends with a status that tells the client to reconnect.
fn streamed<T: Send + 'static>(
    call: &Call,
    items: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Result<tonic::Response<BoxStream<T>>, Refusal> {
    let stopping = call.api.stopping.clone();
    let farewell = async move {
        stopping.is_cancelled().then(|| Err(Status::unavailable("the server is shutting down")))
    };
    let farewell = stream::once(farewell).filter_map(std::future::ready);
    Ok(tonic::Response::new(call.admit_stream(items)?.chain(farewell).boxed()))
}
