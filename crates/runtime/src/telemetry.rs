//! Logs and traces. Neither ever holds a payload or a credential.

use std::{env, io, sync::OnceLock, time::Instant};

use anyhow::Context as _;
use http::HeaderMap;
use macp_types::{ErrorCode, gate::GateCode};
use opentelemetry::{
    KeyValue,
    propagation::{Extractor, TextMapPropagator},
    trace::{Span as _, SpanKind, Status, Tracer, TracerProvider},
};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider, Span},
};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{config::LogFormat, metrics::Metrics, rpc::CODE_HEADER};

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Sends the spans that are left when it is dropped, which blocks.
pub(crate) struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Sets up logging for the whole process, and traces if an OTLP endpoint is set.
    pub(crate) fn install(format: LogFormat, level: tracing::Level) -> anyhow::Result<Self> {
        log_to_stderr(format, level)?;
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let has_endpoint =
            is_set("OTEL_EXPORTER_OTLP_ENDPOINT") || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
        let is_disabled =
            env::var("OTEL_SDK_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
        if !has_endpoint || is_disabled {
            return Ok(Self(None));
        }
        crate::web_client::install_crypto();
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .build()
            .context("OTEL_EXPORTER_OTLP_ENDPOINT")?;
        let resource = if is_set("OTEL_SERVICE_NAME") {
            Resource::builder()
        } else {
            Resource::builder().with_service_name("macp")
        };
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_resource(resource.build())
            .build();
        TRACER.get_or_init(|| provider.tracer("macp"));
        Ok(Self(Some(provider)))
    }
}

pub(crate) fn log_to_stderr(format: LogFormat, level: tracing::Level) -> anyhow::Result<()> {
    // Below warnings, libraries log the headers and frames that they handle.
    let targets =
        Targets::new().with_default(level.min(tracing::Level::WARN)).with_target("macp", level);
    let logs = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let logs = match format {
        LogFormat::Text => logs.boxed(),
        LogFormat::Json => logs.json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry().with(logs).with(targets).try_init()?)
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(SdkTracerProvider::shutdown) {
            tracing::warn!(%error, "some spans were not exported");
        }
    }
}

/// One request, from its head to the head of its response.
pub(crate) struct Request {
    transport: &'static str,
    method: &'static str,
    began: Instant,
    span: Option<Box<Span>>,
}

impl Request {
    pub(crate) fn begin(
        transport: &'static str,
        method: &'static str,
        headers: &HeaderMap,
    ) -> Self {
        Self { transport, method, began: Instant::now(), span: span(method, headers) }
    }

    pub(crate) fn end<B>(self, metrics: &Metrics, response: &http::Response<B>) {
        let Self { transport, method, began, span } = self;
        let (status, headers) = (response.status(), response.headers());
        let protocol =
            headers.get(CODE_HEADER).and_then(|code| ErrorCode::parse(code.to_str().ok()?));
        let gate = response.extensions().get::<GateCode>().map(|code| code.as_str());
        let code = match protocol.map(ErrorCode::as_str).or(gate) {
            Some(code) => code,
            None if headers.contains_key("grpc-status") => "TRANSPORT_ERROR",
            None if status.is_client_error() || status.is_server_error() => {
                status.canonical_reason().unwrap_or_default()
            }
            None => "OK",
        };
        let took = began.elapsed();
        metrics.request(transport, method, code, took);
        tracing::debug!(transport, method, code, ?took, "answered");
        if let Some(mut span) = span {
            span.set_attributes([
                KeyValue::new("rpc.method", method),
                KeyValue::new("macp.transport", transport),
                KeyValue::new("macp.code", code),
            ]);
            if code == ErrorCode::InternalError.as_str() || status.is_server_error() {
                span.set_status(Status::error(code));
            }
        }
    }
}

/// One call through the MCP gateway, which may outlast the head of its response by far.
pub(crate) struct ToolCall {
    began: Instant,
    span: Option<Box<Span>>,
}

impl ToolCall {
    pub(crate) fn begin(headers: &HeaderMap) -> Self {
        Self { began: Instant::now(), span: span("tools/call", headers) }
    }

    pub(crate) fn end(self, metrics: &Metrics, server: &str, result: &'static str) {
        let took = self.began.elapsed();
        metrics.tool_call(server, result, took);
        tracing::debug!(server, result, ?took, "a tool's call has ended");
        if let Some(mut span) = self.span {
            span.set_attributes([
                KeyValue::new("macp.mcp.server", server.to_owned()),
                KeyValue::new("macp.mcp.result", result),
            ]);
        }
    }
}

fn span(name: &'static str, headers: &HeaderMap) -> Option<Box<Span>> {
    let tracer = TRACER.get()?;
    let parent = TraceContextPropagator::new().extract(&Headers(headers));
    Some(Box::new(
        tracer.span_builder(name).with_kind(SpanKind::Server).start_with_context(tracer, &parent),
    ))
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(http::HeaderName::as_str).collect()
    }
}
