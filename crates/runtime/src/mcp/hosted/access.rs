//! Who may reach an endpoint, and how a client finds out where to get a token.

use std::sync::Arc;

use axum::{
    extract::{Path, State},
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, ORIGIN, WWW_AUTHENTICATE},
    request::Parts,
};
use macp_types::{ErrorCode, Quoted};
use serde_json::json;
use url::Url;

use super::{
    Gateway, METADATA_PATH, PATH,
    endpoint::Visit,
    response::{Refused, refused},
};
use crate::{
    api::Call, auth::Presented, config::origin, mcp::wire::RpcError, web_client::is_loopback,
};

impl Gateway {
    pub(super) async fn call(&self, name: &str, head: &Parts) -> Call {
        let credential = match self.endpoints.get(name) {
            Some(endpoint) => Presented::bearer_for(&endpoint.url, &head.headers),
            None => Presented::bearer(&head.headers),
        };
        Call::new(self.api.clone(), credential, head.extensions.get().cloned()).await
    }

    pub(super) fn admit<'a>(
        &'a self,
        name: &str,
        head: &'a Parts,
        call: &'a Call,
    ) -> Result<Visit<'a>, Refused> {
        let no = |status, message: String| refused(status, None, &RpcError::request(message));
        if !head.headers.get_all(ORIGIN).iter().all(|named| self.is_own_origin(named)) {
            return Err(no(
                StatusCode::FORBIDDEN,
                "pages of that origin may not call this server".into(),
            ));
        }
        let caller = call.caller().map_err(|refusal| {
            if refusal.code != ErrorCode::Unauthenticated {
                return no(StatusCode::SERVICE_UNAVAILABLE, refusal.message);
            }
            let mut response = no(StatusCode::UNAUTHORIZED, refusal.message);
            let challenge = match self.endpoints.get(name) {
                Some(_) => format!(
                    "Bearer resource_metadata=\"{}{METADATA_PATH}{PATH}/{name}\"",
                    self.public_url
                ),
                None => "Bearer".to_owned(),
            };
            response
                .0
                .headers_mut()
                .extend(HeaderValue::try_from(challenge).map(|value| (WWW_AUTHENTICATE, value)));
            response
        })?;
        let endpoint = self.endpoints.get(name).ok_or_else(|| {
            no(StatusCode::NOT_FOUND, format!("no tool server is named {}", Quoted(name)))
        })?;
        if !caller.at_gate().has_tenant(&endpoint.hub.rules().tenant) {
            let message = format!(
                "this tool server's tenant is not among the `tenants` of {}",
                Quoted(caller.sender())
            );
            return Err(no(StatusCode::FORBIDDEN, message));
        }
        Ok(Visit { gateway: self, hub: &endpoint.hub, call, caller, head })
    }

    /// A page that has made its own name resolve to this machine still has its own origin.
    fn is_own_origin(&self, named: &HeaderValue) -> bool {
        let Some(named) = named.to_str().ok().and_then(|text| origin(text).ok()) else {
            return false;
        };
        let is_same = Url::parse(&named).ok().zip(Url::parse(&self.public_url).ok()).is_some_and(
            |(named, own)| {
                named.origin() == own.origin()
                    || (is_loopback(&named)
                        && is_loopback(&own)
                        && (named.scheme(), named.port()) == (own.scheme(), own.port()))
            },
        );
        is_same || self.api.config.http.http_cors_origins.contains(&named)
    }
}

/// The endpoint's protected resource metadata (RFC 9728), which takes no credential.
pub(super) async fn metadata(
    State(gateway): State<Arc<Gateway>>,
    Path(name): Path<String>,
) -> Response {
    let Some(endpoint) = gateway.endpoints.get(&name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let mut document = json!({ "resource": endpoint.url, "bearer_methods_supported": ["header"] });
    if let Some((members, issuer)) =
        document.as_object_mut().zip(gateway.api.config.auth.auth_issuer.as_ref())
    {
        members.insert("authorization_servers".to_owned(), json!([issuer]));
    }
    ([(CONTENT_TYPE, "application/json")], document.to_string()).into_response()
}
