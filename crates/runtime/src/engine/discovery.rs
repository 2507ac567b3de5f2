//! What the server says about itself.

use macp_types::{
    PROTOCOL_VERSION, Refusal, ensure, mode_id,
    wire::{
        CancellationCapability, Capabilities, InitializeRequest, InitializeResponse,
        ModeDescriptor, ModeRegistryCapability, PolicyRegistryCapability, ProgressCapability,
        RuntimeInfo, SessionsCapability,
    },
};

use super::Engine;

impl Engine {
    pub fn initialize(&self, request: &InitializeRequest) -> Result<InitializeResponse, Refusal> {
        let offered = &request.supported_protocol_versions;
        ensure!(!offered.is_empty(), InvalidRequest, "`supported_protocol_versions` is empty");
        ensure!(
            offered.iter().any(|version| version == PROTOCOL_VERSION),
            UnsupportedProtocolVersion,
            "this server speaks only {PROTOCOL_VERSION}, which is not among {}",
            offered.join(", ")
        );
        let mut supported_modes: Vec<_> =
            self.modes.iter().map(|it| it.name().to_owned()).collect();
        supported_modes.sort();
        Ok(InitializeResponse {
            selected_protocol_version: PROTOCOL_VERSION.to_owned(),
            runtime_info: Some(RuntimeInfo {
                name: "macp".to_owned(),
                title: "macp".to_owned(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                description: env!("CARGO_PKG_DESCRIPTION").to_owned(),
                website_url: String::new(),
            }),
            capabilities: Some(capabilities()),
            supported_modes,
            instructions: "Send your credential as `authorization: Bearer <token>`.".to_owned(),
        })
    }

    /// The standard modes.
    pub fn list_modes(&self) -> Vec<ModeDescriptor> {
        let standard =
            self.modes.iter().filter(|it| it.name().starts_with(mode_id::STANDARD_PREFIX));
        standard.map(|mode| mode.descriptor().clone()).collect()
    }
}

fn capabilities() -> Capabilities {
    Capabilities {
        sessions: Some(SessionsCapability { stream: true, ..Default::default() }),
        cancellation: Some(CancellationCapability { cancel_session: true }),
        progress: Some(ProgressCapability { progress: true }),
        mode_registry: Some(ModeRegistryCapability { list_modes: true, list_changed: false }),
        policy_registry: Some(PolicyRegistryCapability {
            register_policy: true,
            list_policies: true,
            ..Default::default()
        }),
        ..Capabilities::default()
    }
}
