//! The protocol over gRPC, with health checking and reflection.

mod decoding;
mod session_stream;
mod streamed;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryStreamExt, future::BoxFuture};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use macp_types::wire::{FILE_DESCRIPTOR_SET, StreamSessionRequest};
use tonic::{Status, body::Body, codec::CompressionEncoding::Gzip, server::Grpc};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::{ServiceExt, service_fn, util::BoxCloneSyncService};

use crate::{
    api::{self, Access, Api, Call, Recipient, Routes, Turn, Unary, Watch, driven},
    auth::Presented,
    listener,
    rpc::{Protobuf, Rpc, SERVICE, status},
    telemetry,
};
use decoding::{Decoding, explained};

/// What gRPC puts before each message.
const PREFIX_BYTES: usize = 5;

const HEALTH_TICK: Duration = Duration::from_secs(1);

type Request = http::Request<Incoming>;
type Response = http::Response<Body>;
type Handler = fn(Call, Decoding, Request) -> BoxFuture<'static, Response>;

pub(crate) struct Service {
    api: Arc<Api>,
    methods: Methods,
    /// Health and reflection, by the names of their services.
    others: HashMap<&'static str, BoxCloneSyncService<Request, Response, Infallible>>,
    health: HealthReporter,
}

#[derive(Default)]
struct Methods(HashMap<&'static str, Method>);

#[derive(Clone, Copy)]
struct Method {
    access: Access,
    streams: bool,
    handler: Handler,
}

impl Service {
    pub(crate) fn new(api: Arc<Api>) -> anyhow::Result<Self> {
        let mut methods = Methods::default();
        api::add_routes(&mut methods);
        methods.0.insert(
            StreamSessionRequest::METHOD,
            Method {
                access: Access::Closed,
                streams: true,
                handler: |call, decoding, request| {
                    std::future::ready(stream_session(&call, decoding, request)).boxed()
                },
            },
        );

        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let (health, health_service) = tonic_health::server::health_reporter();
        let others = HashMap::from([
            (
                "grpc.health.v1.Health",
                BoxCloneSyncService::new(health_service.accept_compressed(Gzip)),
            ),
            (
                "grpc.reflection.v1.ServerReflection",
                BoxCloneSyncService::new(reflection().build_v1()?.accept_compressed(Gzip)),
            ),
            (
                "grpc.reflection.v1alpha.ServerReflection",
                BoxCloneSyncService::new(reflection().build_v1alpha()?.accept_compressed(Gzip)),
            ),
        ]);
        Ok(Self { api, methods, others, health })
    }

    async fn route(&self, request: Request) -> Response {
        let (service, method) =
            request.uri().path().trim_start_matches('/').split_once('/').unwrap_or_default();
        let Some((name, &Method { access, streams, handler })) =
            self.methods.0.get_key_value(method).filter(|_| service == SERVICE)
        else {
            let Some(other) = self.others.get(service) else {
                return Status::unimplemented("").into_http();
            };
            let Ok(response) = other.clone().oneshot(request).await;
            return response;
        };
        let observed = telemetry::Request::begin("grpc", name, request.headers());
        let mut sender = None;
        let answer = self.api.in_time(async {
            let call = Call::new(self.api.clone(), Presented::grpc(request.headers()), None).await;
            sender = call.sender();
            if access == Access::Closed {
                call.caller()?;
            }
            Ok(match Decoding::of(&call, request.headers()) {
                Ok(decoding) => handler(call, decoding, request).await,
                Err(status) => status.into_http(),
            })
        });
        let mut response =
            answer.await.flatten().unwrap_or_else(|refusal| status(refusal).into_http());
        response.extensions_mut().insert(Recipient { sender, is_stream: streams });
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

    async fn handle(&self, request: Request, _turn: Turn) -> Response {
        self.route(request).await
    }
}

impl Routes for Methods {
    fn unary<R: Unary>(&mut self, access: Access) {
        let handler: Handler = |call, decoding, request| {
            received(call, decoding, request, |call, decoding, request| async move {
                let answer = service_fn(|request: tonic::Request<R>| {
                    // Boxed, since each level of tonic's futures would copy it.
                    let answer = Box::pin(request.into_inner().answer(&call));
                    answer.map(|reply| reply.map(tonic::Response::new).map_err(status))
                });
                let grpc = Grpc::new(Protobuf::default()).accept_compressed(Gzip);
                let response =
                    grpc.max_decoding_message_size(decoding.limit).unary(answer, request).await;
                Status::from_header_map(response.headers())
                    .map_or(response, |status| explained(status).into_http())
            })
        };
        self.0.insert(R::METHOD, Method { access, streams: false, handler });
    }

    fn watch<R: Watch>(&mut self, access: Access) {
        let handler: Handler = |call, decoding, request| {
            received(call, decoding, request, |call, decoding, request| async move {
                let watched = async {
                    let request = decoding
                        .messages::<R>(request.into_body())
                        .message()
                        .await
                        .map_err(explained)?;
                    let request =
                        request.ok_or_else(|| Status::internal("the request has no message"))?;
                    request.watch(&call).await.map_err(status)
                };
                match watched.await {
                    Ok(items) => streamed::respond(&call, driven(items).map_err(status)),
                    Err(status) => status.into_http(),
                }
            })
        };
        self.0.insert(R::METHOD, Method { access, streams: true, handler });
    }
}

/// Reads a request of one message, within the budget for large ones, and hands it to `answer`.
fn received<Answer: Future<Output = Response> + Send>(
    call: Call,
    mut decoding: Decoding,
    request: Request,
    answer: impl FnOnce(Call, Decoding, http::Request<Full<Bytes>>) -> Answer + Send + 'static,
) -> BoxFuture<'static, Response> {
    Box::pin(async move {
        let (head, mut body) = request.into_parts();
        // One that is too large is cut short here, and refused for the length in its prefix.
        match call.receive(&mut body, decoding.limit.saturating_add(PREFIX_BYTES)).await {
            Ok((bytes, _share)) => {
                let _inflated = call.admit_inflated(decoding.inflating(&bytes).unwrap_or(0)).await;
                answer(call, decoding, http::Request::from_parts(head, Full::new(bytes))).await
            }
            Err(refusal) => status(refusal).into_http(),
        }
    })
}

fn stream_session(call: &Call, decoding: Decoding, request: Request) -> Response {
    let frames = decoding.messages(request.into_body());
    match call.caller() {
        Ok(caller) => streamed::respond(
            call,
            session_stream::run(call.engine().clone(), caller.clone(), frames),
        ),
        Err(refusal) => status(refusal).into_http(),
    }
}
