//! What the server says about itself.

use futures_util::{StreamExt, stream};
use macp_types::{PROTOCOL_VERSION, Refusal, ensure, wire::*};

use super::{Api, Call, Items};

const NAME: &str = "macp";

/// The id under which clients written for the reference server ask for a server's manifest.
const REFERENCE_NAME: &str = "macp-runtime";

pub(super) async fn initialize(
    call: &Call,
    request: InitializeRequest,
) -> Result<InitializeResponse, Refusal> {
    let offered = &request.supported_protocol_versions;
    ensure!(!offered.is_empty(), InvalidRequest, "`supported_protocol_versions` is empty");
    ensure!(
        offered.iter().any(|version| version == PROTOCOL_VERSION),
        UnsupportedProtocolVersion,
        "this server speaks only {PROTOCOL_VERSION}, which is not among {}",
        offered.join(", ")
    );
    Ok(InitializeResponse {
        selected_protocol_version: PROTOCOL_VERSION.to_owned(),
        runtime_info: Some(RuntimeInfo {
            name: NAME.to_owned(),
            title: NAME.to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            description: env!("CARGO_PKG_DESCRIPTION").to_owned(),
            website_url: String::new(),
        }),
        capabilities: Some(capabilities(
            call.engine().registries.check_policies_writable().is_ok(),
        )),
        supported_modes: supported_modes(&call.api).await?,
        instructions: "Send your credential as `authorization: Bearer <token>`.".to_owned(),
    })
}

pub(super) async fn get_manifest(
    call: &Call,
    request: GetManifestRequest,
) -> Result<GetManifestResponse, Refusal> {
    let id = request.agent_id.as_str();
    ensure!(
        matches!(id, "" | NAME | REFERENCE_NAME),
        AgentNotFound,
        "this server has no manifest for {}",
        id
    );
    Ok(GetManifestResponse { manifest: Some(manifest(&call.api).await?) })
}

pub(crate) async fn manifest(api: &Api) -> Result<AgentManifest, Refusal> {
    let content_types = vec!["application/macp-envelope+proto".to_owned()];
    let endpoints = api.config.http.http_public_url.iter().map(|url| TransportEndpoint {
        transport: "macp.transport.http.v1".into(),
        uri: url.to_string(),
        content_types: vec!["application/json".into()],
        ..Default::default()
    });
    Ok(AgentManifest {
        agent_id: NAME.into(),
        title: NAME.into(),
        description: env!("CARGO_PKG_DESCRIPTION").into(),
        supported_modes: supported_modes(api).await?,
        input_content_types: content_types.clone(),
        output_content_types: content_types,
        transport_endpoints: endpoints.collect(),
        ..Default::default()
    })
}

pub(super) async fn list_roots(
    _: &Call,
    _: ListRootsRequest,
) -> Result<ListRootsResponse, Refusal> {
    Ok(ListRootsResponse::default())
}

pub(super) async fn watch_roots(
    call: &Call,
    _: WatchRootsRequest,
) -> Result<Items<WatchRootsResponse>, Refusal> {
    let change = Some(RootsChanged { observed_at_unix_ms: call.engine().now().0 });
    Ok(stream::iter([Ok(WatchRootsResponse { change })]).chain(stream::pending()).boxed())
}

pub(super) async fn receipt_keys(
    call: &Call,
    _: GetReceiptKeysRequest,
) -> Result<GetReceiptKeysResponse, Refusal> {
    Ok(GetReceiptKeysResponse { jwks_json: call.engine().keys().jwks() })
}

async fn supported_modes(api: &Api) -> Result<Vec<String>, Refusal> {
    let (listed, extensions) = api.engine.registries.modes().await?;
    let mut names: Vec<_> =
        listed.into_iter().chain(extensions).map(|descriptor| descriptor.mode).collect();
    names.sort();
    Ok(names)
}

fn capabilities(register_policy: bool) -> Capabilities {
    Capabilities {
        sessions: Some(SessionsCapability {
            stream: true,
            list_sessions: true,
            watch_sessions: true,
        }),
        cancellation: Some(CancellationCapability { cancel_session: true }),
        progress: Some(ProgressCapability { progress: true }),
        manifest: Some(ManifestCapability { get_manifest: true }),
        mode_registry: Some(ModeRegistryCapability { list_modes: true, list_changed: true }),
        roots: Some(RootsCapability { list_roots: true, list_changed: false }),
        policy_registry: Some(PolicyRegistryCapability {
            register_policy,
            list_policies: true,
            list_changed: true,
            rule_extensions: Vec::new(),
            what_if_replay: true,
        }),
        decision_receipt: Some(DecisionReceiptCapability {
            get_decision_receipt: true,
            signed: true,
        }),
        experimental: Some(ExperimentalCapabilities {
            features: [("ext_mode_lifecycle".into(), "true".into())].into(),
        }),
    }
}
