//! The protocol's RPCs as clients and the server both know them.

mod codec;
mod status;

use macp_types::wire::*;
use prost_reflect::ReflectMessage;

pub(crate) use codec::Protobuf;
pub(crate) use status::{refusal_of, status};

/// The name of the service, as gRPC knows it.
pub(crate) const SERVICE: &str = "macp.v1.MACPRuntimeService";

/// Where both transports put a refusal's code.
pub(crate) const CODE_HEADER: &str = "macp-error-code";

/// A request, which names its RPC and its reply.
pub trait Rpc: ReflectMessage + Default + 'static {
    const METHOD: &str;
    type Reply: ReflectMessage + Default + 'static;
}

macro_rules! rpcs {
    ($($method:ident($request:ty) -> $reply:ty;)*) => {$(
        impl Rpc for $request {
            const METHOD: &str = stringify!($method);
            type Reply = $reply;
        }
    )*};
}

rpcs! {
    CancelSession(CancelSessionRequest) -> CancelSessionResponse;
    GetDecisionReceipt(GetDecisionReceiptRequest) -> GetDecisionReceiptResponse;
    GetManifest(GetManifestRequest) -> GetManifestResponse;
    GetPolicy(GetPolicyRequest) -> GetPolicyResponse;
    GetReceiptKeys(GetReceiptKeysRequest) -> GetReceiptKeysResponse;
    GetSession(GetSessionRequest) -> GetSessionResponse;
    Initialize(InitializeRequest) -> InitializeResponse;
    ListExtModes(ListExtModesRequest) -> ListExtModesResponse;
    ListModes(ListModesRequest) -> ListModesResponse;
    ListPolicies(ListPoliciesRequest) -> ListPoliciesResponse;
    ListRoots(ListRootsRequest) -> ListRootsResponse;
    ListSessions(ListSessionsRequest) -> ListSessionsResponse;
    PromoteMode(PromoteModeRequest) -> PromoteModeResponse;
    RegisterExtMode(RegisterExtModeRequest) -> RegisterExtModeResponse;
    RegisterPolicy(RegisterPolicyRequest) -> RegisterPolicyResponse;
    ResumeSession(ResumeSessionRequest) -> ResumeSessionResponse;
    Send(SendRequest) -> SendResponse;
    StreamSession(StreamSessionRequest) -> StreamSessionResponse;
    SuspendSession(SuspendSessionRequest) -> SuspendSessionResponse;
    UnregisterExtMode(UnregisterExtModeRequest) -> UnregisterExtModeResponse;
    UnregisterPolicy(UnregisterPolicyRequest) -> UnregisterPolicyResponse;
    WatchModeRegistry(WatchModeRegistryRequest) -> WatchModeRegistryResponse;
    WatchPolicies(WatchPoliciesRequest) -> WatchPoliciesResponse;
    WatchRoots(WatchRootsRequest) -> WatchRootsResponse;
    WatchSessions(WatchSessionsRequest) -> WatchSessionsResponse;
    WatchSignals(WatchSignalsRequest) -> WatchSignalsResponse;
    WhatIfReplay(WhatIfReplayRequest) -> WhatIfReplayResponse;
}
