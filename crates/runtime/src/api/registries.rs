use futures_util::{StreamExt, TryStreamExt};
use macp_types::{ErrorCode, Refusal, wire::*};

use super::{Call, Items, required};

/// A registry's `ok` and `error`. What concerns the caller or the server stays a refusal.
fn in_band(outcome: Result<(), Refusal>) -> Result<(bool, String), Refusal> {
    let Err(refusal) = outcome else { return Ok((true, String::new())) };
    match refusal.code {
        ErrorCode::InvalidPolicyDefinition => Ok((false, refusal.to_string())),
        ErrorCode::InvalidRequest
        | ErrorCode::UnknownPolicyVersion
        | ErrorCode::ModeNotSupported => Ok((false, refusal.message)),
        _ => Err(refusal),
    }
}

pub(super) async fn list_modes(
    call: &Call,
    _: ListModesRequest,
) -> Result<ListModesResponse, Refusal> {
    Ok(ListModesResponse { modes: call.engine().registries.modes().await?.0 })
}

pub(super) async fn list_ext_modes(
    call: &Call,
    _: ListExtModesRequest,
) -> Result<ListExtModesResponse, Refusal> {
    Ok(ListExtModesResponse { modes: call.engine().registries.modes().await?.1 })
}

pub(super) async fn watch_modes(
    call: &Call,
    _: WatchModeRegistryRequest,
) -> Result<Items<WatchModeRegistryResponse>, Refusal> {
    let engine = call.engine().clone();
    let change =
        move || RegistryChanged { registry: "modes".into(), observed_at_unix_ms: engine.now().0 };
    Ok(call
        .engine()
        .registries
        .watch_modes()
        .map(move |()| Ok(WatchModeRegistryResponse { change: Some(change()) }))
        .boxed())
}

pub(super) async fn register_mode(
    call: &Call,
    request: RegisterExtModeRequest,
) -> Result<RegisterExtModeResponse, Refusal> {
    call.caller()?.check_manages_modes()?;
    let mode = required("mode_descriptor", request.mode_descriptor)?;
    let (ok, error) = in_band(call.engine().registries.register_mode(call.caller()?, &mode).await)?;
    Ok(RegisterExtModeResponse { ok, error })
}

pub(super) async fn unregister_mode(
    call: &Call,
    request: UnregisterExtModeRequest,
) -> Result<UnregisterExtModeResponse, Refusal> {
    let (ok, error) =
        in_band(call.engine().registries.unregister_mode(call.caller()?, &request.mode).await)?;
    Ok(UnregisterExtModeResponse { ok, error })
}

pub(super) async fn promote_mode(
    call: &Call,
    request: PromoteModeRequest,
) -> Result<PromoteModeResponse, Refusal> {
    let PromoteModeRequest { mode: old, promoted_mode_name: new } = request;
    let new = if new.is_empty() { old.clone() } else { new };
    let (ok, error) =
        in_band(call.engine().registries.promote_mode(call.caller()?, &old, &new).await)?;
    Ok(PromoteModeResponse { ok, error, mode: if ok { new } else { String::new() } })
}

pub(super) async fn register_policy(
    call: &Call,
    request: RegisterPolicyRequest,
) -> Result<RegisterPolicyResponse, Refusal> {
    call.engine().registries.check_policies_writable()?;
    call.caller()?.check_manages_governance()?;
    let policy = required("policy_descriptor", request.policy_descriptor)?;
    let (ok, error) =
        in_band(call.engine().registries.register_policy(call.caller()?, &policy).await)?;
    Ok(RegisterPolicyResponse { ok, error })
}

pub(super) async fn unregister_policy(
    call: &Call,
    request: UnregisterPolicyRequest,
) -> Result<UnregisterPolicyResponse, Refusal> {
    call.engine().registries.check_policies_writable()?;
    let (ok, error) = in_band(
        call.engine().registries.unregister_policy(call.caller()?, &request.policy_id).await,
    )?;
    Ok(UnregisterPolicyResponse { ok, error })
}

pub(super) async fn get_policy(
    call: &Call,
    request: GetPolicyRequest,
) -> Result<GetPolicyResponse, Refusal> {
    Ok(GetPolicyResponse {
        policy_descriptor: Some(call.engine().registries.policy(&request.policy_id).await?),
    })
}

pub(super) async fn list_policies(
    call: &Call,
    request: ListPoliciesRequest,
) -> Result<ListPoliciesResponse, Refusal> {
    Ok(ListPoliciesResponse {
        descriptors: call.engine().registries.policies(&request.mode).await?,
    })
}

pub(super) async fn watch_policies(
    call: &Call,
    _: WatchPoliciesRequest,
) -> Result<Items<WatchPoliciesResponse>, Refusal> {
    let engine = call.engine().clone();
    let response = move |descriptors| WatchPoliciesResponse {
        descriptors,
        observed_at_unix_ms: engine.now().0,
    };
    Ok(call.engine().registries.watch_policies().map_ok(response).boxed())
}
