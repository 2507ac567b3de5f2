//! What the server counts. No label holds anything that a caller chose.

use std::time::Duration;

use macp_types::{ErrorCode, gate::Verdict, wire::SessionState};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// A tool server or a webhook has its name from the operator.
type OwnedLabels<const N: usize> = [(&'static str, String); N];

/// How an attempt to deliver a notification ended.
#[derive(Clone, Copy)]
pub(crate) enum Attempt {
    Delivered,
    /// It is tried again.
    Failed,
    /// It is not tried again.
    Refused,
}

impl Attempt {
    fn labels(self) -> Labels<1> {
        let outcome = match self {
            Self::Delivered => "delivered",
            Self::Failed => "failed",
            Self::Refused => "refused",
        };
        [("outcome", outcome)]
    }
}

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels<3>, Counter>,
    request_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    messages: Family<Labels<1>, Counter>,
    sessions: Family<Labels<1>, Counter>,
    decisions: Family<Labels<1>, Counter>,
    appends: Family<Labels<1>, Counter>,
    append_seconds: Histogram,
    webhooks: Family<Labels<1>, Counter>,
    stopped_webhooks: Family<OwnedLabels<1>, Gauge>,
    tool_calls: Family<OwnedLabels<2>, Counter>,
    tool_call_seconds: Family<OwnedLabels<1>, Histogram, fn() -> Histogram>,
    pub(crate) connections: Gauge,
    pub(crate) refused_connections: Counter,
    streams: Gauge,
}

/// From 100 microseconds to 26 seconds.
fn latencies() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 4.0, 10))
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("macp");
        macro_rules! register {
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                registry.register($name, $help, Clone::clone(&metric));
                metric
            }};
        }
        let metrics = Self {
            requests: register!(
                "requests",
                "Requests answered, by transport, method and code",
                Family::default()
            ),
            request_seconds: register!(
                "request_seconds",
                "Time to answer a request, by method",
                Family::new_with_constructor(latencies as fn() -> _)
            ),
            messages: register!(
                "messages",
                "Envelopes judged: accepted, duplicate, or the refusal's code",
                Family::default()
            ),
            sessions: register!(
                "session_changes",
                "Times that a session entered a state",
                Family::default()
            ),
            decisions: register!(
                "decisions",
                "Decisions that were asked for over the gate's API or through the MCP gateway, by answer",
                Family::default()
            ),
            appends: register!("appends", "Appends to the store, by outcome", Family::default()),
            append_seconds: register!(
                "append_seconds",
                "Time until an append is synced",
                latencies()
            ),
            webhooks: register!(
                "webhook_attempts",
                "Attempts to deliver a notification, by outcome",
                Family::default()
            ),
            stopped_webhooks: register!(
                "webhook_stopped",
                "1 if this webhook's receiver has answered 410 Gone",
                Family::default()
            ),
            tool_calls: register!(
                "tool_calls",
                "Calls through the MCP gateway, by server and result",
                Family::default()
            ),
            tool_call_seconds: register!(
                "tool_call_seconds",
                "Time to answer such a call, with any wait for approval, by server",
                Family::new_with_constructor(latencies as fn() -> _)
            ),
            connections: register!("connections", "Open connections", Gauge::default()),
            refused_connections: register!(
                "refused_connections",
                "Connections closed for being over the limit",
                Counter::default()
            ),
            streams: register!("streams", "Open subscriptions and watches", Gauge::default()),
            registry,
        };
        metrics.start_at_zero();
        metrics
    }

    /// An alert on an increase would miss a series that first appears at 1.
    fn start_at_zero(&self) {
        use SessionState::*;
        let start =
            |family: &Family<Labels<1>, Counter>, label| drop(family.get_or_create(&[label]));
        for attempt in [Attempt::Delivered, Attempt::Failed, Attempt::Refused] {
            drop(self.webhooks.get_or_create(&attempt.labels()));
        }
        for outcome in ["synced", "conflict", "failed"] {
            start(&self.appends, ("outcome", outcome));
        }
        for outcome in
            ErrorCode::ALL.iter().map(|code| code.as_str()).chain(["accepted", "duplicate"])
        {
            start(&self.messages, ("outcome", outcome));
        }
        for state in [Open, Suspended, Resolved, Expired, Cancelled] {
            start(&self.sessions, ("state", state.word()));
        }
        for verdict in Verdict::ALL {
            start(&self.decisions, ("decision", verdict.as_str()));
        }
    }

    pub(crate) fn request(
        &self,
        transport: &'static str,
        method: &'static str,
        code: &'static str,
        took: Duration,
    ) {
        self.requests
            .get_or_create(&[("transport", transport), ("method", method), ("code", code)])
            .inc();
        self.request_seconds.get_or_create(&[("method", method)]).observe(took.as_secs_f64());
    }

    pub(crate) fn message(&self, outcome: &'static str) {
        self.messages.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub(crate) fn session_became(&self, state: SessionState) {
        self.sessions.get_or_create(&[("state", state.word())]).inc();
    }

    pub(crate) fn decided(&self, verdict: Verdict) {
        self.decisions.get_or_create(&[("decision", verdict.as_str())]).inc();
    }

    pub(crate) fn append(&self, outcome: &'static str, took: Duration) {
        self.appends.get_or_create(&[("outcome", outcome)]).inc();
        self.append_seconds.observe(took.as_secs_f64());
    }

    pub(crate) fn webhook(&self, attempt: Attempt) {
        self.webhooks.get_or_create(&attempt.labels()).inc();
    }

    pub(crate) fn webhook_stopped(&self, name: &str) -> Gauge {
        self.stopped_webhooks.get_or_create_owned(&[("webhook", name.to_owned())])
    }

    pub(crate) fn tool_calls(&self, server: &str, result: &str) -> Counter {
        let labels = [("server", server.to_owned()), ("result", result.to_owned())];
        self.tool_calls.get_or_create_owned(&labels)
    }

    pub(crate) fn tool_call(&self, server: &str, result: &str, took: Duration) {
        self.tool_calls(server, result).inc();
        self.tool_call_seconds
            .get_or_create(&[("server", server.to_owned())])
            .observe(took.as_secs_f64());
    }

    /// Counts an open stream until the result is dropped.
    pub(crate) fn count_stream(&self) -> impl Send + use<> {
        struct Counted(Gauge);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.dec();
            }
        }
        self.streams.inc();
        Counted(self.streams.clone())
    }

    pub(crate) fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
