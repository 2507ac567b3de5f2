//! The handler of each RPC. Both transports are built from this list.

use macp_types::{Refusal, wire::*};

use super::{Call, Items, discovery, registries, sessions};
use crate::rpc::Rpc;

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
    ($($kind:ident $access:ident $request:ty = $handler:path;)*) => {
        $(rpcs!(@$kind $request, $handler);)*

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

rpcs! {
    unary Open InitializeRequest = discovery::initialize;
    unary Open GetManifestRequest = discovery::get_manifest;
    unary Open ListRootsRequest = discovery::list_roots;
    watch Open WatchRootsRequest = discovery::watch_roots;
    unary Open GetReceiptKeysRequest = discovery::receipt_keys;

    unary ClosedLate SendRequest = sessions::send;
    unary Closed GetSessionRequest = sessions::get;
    unary Closed CancelSessionRequest = sessions::cancel;
    unary Closed SuspendSessionRequest = sessions::suspend;
    unary Closed ResumeSessionRequest = sessions::resume;
    unary Closed ListSessionsRequest = sessions::list;
    watch Closed WatchSessionsRequest = sessions::watch;
    watch Closed WatchSignalsRequest = sessions::watch_signals;
    unary Closed WhatIfReplayRequest = sessions::what_if;
    unary Closed GetDecisionReceiptRequest = sessions::receipt;

    unary Open ListModesRequest = registries::list_modes;
    unary Open ListExtModesRequest = registries::list_ext_modes;
    watch Open WatchModeRegistryRequest = registries::watch_modes;
    unary Closed RegisterExtModeRequest = registries::register_mode;
    unary Closed UnregisterExtModeRequest = registries::unregister_mode;
    unary Closed PromoteModeRequest = registries::promote_mode;

    unary ClosedLate RegisterPolicyRequest = registries::register_policy;
    unary ClosedLate UnregisterPolicyRequest = registries::unregister_policy;
    unary Closed GetPolicyRequest = registries::get_policy;
    unary Closed ListPoliciesRequest = registries::list_policies;
    watch Closed WatchPoliciesRequest = registries::watch_policies;
}
