//! The one list of the protocol's RPCs. Both transports, and the client, are built from it.

use macp_types::{Refusal, wire::*};
use prost_reflect::ReflectMessage;

use super::{Call, Items, discovery, registries, sessions};

/// A request, which names its RPC and its reply.
pub trait Rpc: ReflectMessage + Default + 'static {
    const METHOD: &str;
    type Reply: ReflectMessage + Default + 'static;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Needs no credential.
    Open,
    Closed,
    /// Closed, but over gRPC its handler has something to check before the credential.
    ClosedLate,
}

pub(crate) trait Unary: Rpc {
    fn answer(self, call: &Call) -> impl Future<Output = Result<Self::Reply, Refusal>> + Send;
}

pub(crate) trait Watch: Rpc {
    fn watch(self, call: &Call)
    -> impl Future<Output = Result<Items<Self::Reply>, Refusal>> + Send;
}

/// A transport's table of routes.
pub(crate) trait Routes {
    fn unary<R: Unary>(&mut self, access: Access);
    fn watch<R: Watch>(&mut self, access: Access);
}

macro_rules! rpcs {
    ($($kind:ident $access:ident $method:ident($request:ty) -> $reply:ty = $handler:path;)*) => {
        $(
            impl Rpc for $request {
                const METHOD: &str = stringify!($method);
                type Reply = $reply;
            }
            rpcs!(@$kind $request, $handler);
        )*

        /// Adds every RPC but `StreamSession`, which each transport serves in its own way.
        pub(crate) fn add_routes(routes: &mut impl Routes) {
            $(routes.$kind::<$request>(Access::$access);)*
        }
    };
    (@unary $request:ty, $handler:path) => {
        impl Unary for $request {
            fn answer(self, call: &Call) -> impl Future<Output = Result<Self::Reply, Refusal>> + Send {
                $handler(call, self)
            }
        }
    };
    (@watch $request:ty, $handler:path) => {
        impl Watch for $request {
            fn watch(self, call: &Call) -> impl Future<Output = Result<Items<Self::Reply>, Refusal>> + Send {
                $handler(call, self)
            }
        }
    };
}

impl Rpc for StreamSessionRequest {
    const METHOD: &str = "StreamSession";
    type Reply = StreamSessionResponse;
}

rpcs! {
    unary Open Initialize(InitializeRequest) -> InitializeResponse = discovery::initialize;
    unary Open GetManifest(GetManifestRequest) -> GetManifestResponse = discovery::get_manifest;
    unary Open ListRoots(ListRootsRequest) -> ListRootsResponse = discovery::list_roots;
    watch Open WatchRoots(WatchRootsRequest) -> WatchRootsResponse = discovery::watch_roots;
    unary Open GetReceiptKeys(GetReceiptKeysRequest) -> GetReceiptKeysResponse = discovery::receipt_keys;

    unary ClosedLate Send(SendRequest) -> SendResponse = sessions::send;
    unary Closed GetSession(GetSessionRequest) -> GetSessionResponse = sessions::get;
    unary Closed CancelSession(CancelSessionRequest) -> CancelSessionResponse = sessions::cancel;
    unary Closed SuspendSession(SuspendSessionRequest) -> SuspendSessionResponse = sessions::suspend;
    unary Closed ResumeSession(ResumeSessionRequest) -> ResumeSessionResponse = sessions::resume;
    unary Closed ListSessions(ListSessionsRequest) -> ListSessionsResponse = sessions::list;
    watch Closed WatchSessions(WatchSessionsRequest) -> WatchSessionsResponse = sessions::watch;
    watch Closed WatchSignals(WatchSignalsRequest) -> WatchSignalsResponse = sessions::watch_signals;
    unary Closed WhatIfReplay(WhatIfReplayRequest) -> WhatIfReplayResponse = sessions::what_if;
    unary Closed GetDecisionReceipt(GetDecisionReceiptRequest) -> GetDecisionReceiptResponse = sessions::receipt;

    unary Open ListModes(ListModesRequest) -> ListModesResponse = registries::list_modes;
    unary Open ListExtModes(ListExtModesRequest) -> ListExtModesResponse = registries::list_ext_modes;
    watch Open WatchModeRegistry(WatchModeRegistryRequest) -> WatchModeRegistryResponse = registries::watch_modes;
    unary Closed RegisterExtMode(RegisterExtModeRequest) -> RegisterExtModeResponse = registries::register_mode;
    unary Closed UnregisterExtMode(UnregisterExtModeRequest) -> UnregisterExtModeResponse = registries::unregister_mode;
    unary Closed PromoteMode(PromoteModeRequest) -> PromoteModeResponse = registries::promote_mode;

    unary ClosedLate RegisterPolicy(RegisterPolicyRequest) -> RegisterPolicyResponse = registries::register_policy;
    unary ClosedLate UnregisterPolicy(UnregisterPolicyRequest) -> UnregisterPolicyResponse = registries::unregister_policy;
    unary Closed GetPolicy(GetPolicyRequest) -> GetPolicyResponse = registries::get_policy;
    unary Closed ListPolicies(ListPoliciesRequest) -> ListPoliciesResponse = registries::list_policies;
    watch Closed WatchPolicies(WatchPoliciesRequest) -> WatchPoliciesResponse = registries::watch_policies;
}
