use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL};
use futures_util::{StreamExt, TryStreamExt};
use macp_types::{Refusal, SessionId, refuse, wire::*};

use super::{Call, Items, required};
use crate::kernel::{Control, Session};

/// Tells our page tokens from other text that happens to decode.
const TOKEN_PREFIX: &str = "after:";

pub(super) async fn send(call: &Call, request: SendRequest) -> Result<SendResponse, Refusal> {
    let envelope = required("envelope", request.envelope)?;
    Ok(SendResponse {
        ack: Some(call.engine().sessions.send(call.caller().map(AsRef::as_ref), envelope).await),
    })
}

pub(super) async fn get(
    call: &Call,
    request: GetSessionRequest,
) -> Result<GetSessionResponse, Refusal> {
    let metadata =
        call.engine().sessions.read(call.caller()?, &request.session_id, Session::metadata);
    Ok(GetSessionResponse { metadata: Some(metadata.await?) })
}

pub(super) async fn cancel(
    call: &Call,
    request: CancelSessionRequest,
) -> Result<CancelSessionResponse, Refusal> {
    let ack = call.engine().sessions.control(
        call.caller()?,
        request.session_id,
        Control::Cancel,
        &request.reason,
    );
    Ok(CancelSessionResponse { ack: Some(ack.await?) })
}

pub(super) async fn suspend(
    call: &Call,
    request: SuspendSessionRequest,
) -> Result<SuspendSessionResponse, Refusal> {
    let ack = call.engine().sessions.control(
        call.caller()?,
        request.session_id,
        Control::Suspend,
        &request.reason,
    );
    Ok(SuspendSessionResponse { ack: Some(ack.await?) })
}

pub(super) async fn resume(
    call: &Call,
    request: ResumeSessionRequest,
) -> Result<ResumeSessionResponse, Refusal> {
    let ack = call.engine().sessions.control(
        call.caller()?,
        request.session_id,
        Control::Resume,
        &request.reason,
    );
    Ok(ResumeSessionResponse { ack: Some(ack.await?) })
}

pub(super) async fn list(
    call: &Call,
    request: ListSessionsRequest,
) -> Result<ListSessionsResponse, Refusal> {
    let limits = &call.api.config.limits;
    let size = match u32::try_from(request.page_size) {
        Ok(0) => limits.list_sessions_default_page_size.get(),
        Ok(size) => size,
        Err(_) => return Err(refuse!(InvalidRequest, "`page_size` is negative")),
    };
    let after = Some(request.page_token.as_str()).filter(|token| !token.is_empty()).map(|token| {
        read_token(token).ok_or_else(|| {
            refuse!(InvalidRequest, "`page_token` is not one that this server gave out")
        })
    });
    let size = size.min(limits.list_sessions_max_page_size.get());
    let (sessions, next) = call
        .engine()
        .session_listing
        .list(call.caller()?, after.transpose()?.as_ref(), size)
        .await?;
    let next_page_token =
        next.map(|id| BASE64URL.encode(format!("{TOKEN_PREFIX}{id}"))).unwrap_or_default();
    Ok(ListSessionsResponse { sessions, next_page_token })
}

fn read_token(token: &str) -> Option<SessionId> {
    let text = String::from_utf8(BASE64URL.decode(token).ok()?).ok()?;
    SessionId::parse(text.strip_prefix(TOKEN_PREFIX)?).ok()
}

pub(super) async fn watch(
    call: &Call,
    _: WatchSessionsRequest,
) -> Result<Items<WatchSessionsResponse>, Refusal> {
    let events = call.engine().session_listing.clone().watch(call.caller()?.clone()).await?;
    Ok(events.map_ok(|event| WatchSessionsResponse { event: Some(event) }).boxed())
}

pub(super) async fn watch_signals(
    call: &Call,
    _: WatchSignalsRequest,
) -> Result<Items<WatchSignalsResponse>, Refusal> {
    let engine = call.engine();
    Ok(engine.signals.watch(engine.sessions.clone(), call.caller()?.clone()).boxed())
}

pub(super) async fn what_if(
    call: &Call,
    request: WhatIfReplayRequest,
) -> Result<WhatIfReplayResponse, Refusal> {
    call.engine().history.what_if(call.caller()?, &request.session_id, request.candidate).await
}

pub(super) async fn receipt(
    call: &Call,
    request: GetDecisionReceiptRequest,
) -> Result<GetDecisionReceiptResponse, Refusal> {
    Ok(GetDecisionReceiptResponse {
        receipt_json: call.engine().history.receipt(call.caller()?, &request.session_id).await?,
    })
}
