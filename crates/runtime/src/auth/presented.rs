//! A credential as a request presents it, and whether it still holds while that request lasts.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue};
use macp_types::{Refusal, refuse};

use super::{Authenticator, Identity, jwt, signed};

/// With the token file read as often, a stream outlives its token by about a second at most.
const RECHECK: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct Presented {
    header: HeaderValue,
    is_bearer: bool,
    /// A URL that a JWT's `aud` may name in place of the server's audience.
    resource: Option<Arc<str>>,
}

impl Presented {
    /// `authorization: Bearer`, which every transport takes.
    pub(crate) fn bearer(headers: &HeaderMap) -> Option<Self> {
        Self::from_header(headers, "authorization", true)
    }

    /// The same at an MCP endpoint, for whose URL an OAuth client may have asked for its token.
    pub(crate) fn bearer_for(resource: &Arc<str>, headers: &HeaderMap) -> Option<Self> {
        Some(Self { resource: Some(resource.clone()), ..Self::bearer(headers)? })
    }

    /// A bearer token, or else `x-macp-token`, which only gRPC takes and which is never a JWT.
    pub(crate) fn grpc(headers: &HeaderMap) -> Option<Self> {
        Self::bearer(headers).or_else(|| Self::from_header(headers, "x-macp-token", false))
    }

    fn from_header(headers: &HeaderMap, name: &str, is_bearer: bool) -> Option<Self> {
        Some(Self { header: headers.get(name)?.clone(), is_bearer, resource: None })
            .filter(|found| found.token().is_some())
    }

    fn token(&self) -> Option<&str> {
        let text = str::from_utf8(self.header.as_bytes()).ok()?;
        if !self.is_bearer {
            return Some(text);
        }
        let (scheme, token) = text.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then_some(token)
    }
}

impl Authenticator {
    pub(crate) async fn identify(
        &self,
        presented: Option<&Presented>,
    ) -> Result<Arc<Identity>, Refusal> {
        Ok(self.verify(presented).await?.0)
    }

    /// Returns once the credential no longer stands for `caller`, with the same rights.
    pub(crate) async fn until_lapsed(&self, presented: &Presented, caller: &Identity) -> Refusal {
        if caller.is_dev {
            return std::future::pending().await;
        }
        // The leeway is for a JWT that arrives late. It does not prolong a stream that began in time.
        let began = jwt::now();
        loop {
            match self.verify(Some(presented)).await {
                Err(refusal) => return refusal,
                Ok((identity, _)) if *identity != *caller => {
                    return refuse!(
                        Unauthenticated,
                        "the credential's rights have changed; connect again"
                    );
                }
                Ok((_, Some(expiry))) if (began..=jwt::now()).contains(&expiry) => {
                    return signed::expired();
                }
                Ok(_) => tokio::time::sleep(RECHECK).await,
            }
        }
    }

    /// The identity, and a JWT's `exp`.
    async fn verify(
        &self,
        presented: Option<&Presented>,
    ) -> Result<(Arc<Identity>, Option<f64>), Refusal> {
        let missing =
            || refuse!(Unauthenticated, "no credential; send `authorization: Bearer <token>`");
        let token = presented.and_then(Presented::token).ok_or_else(missing)?;
        let may_be_jwt =
            presented.is_some_and(|presented| presented.is_bearer) && token.contains('.');
        match (self.without_jwt(token), &self.jwt) {
            (Err(_), Some(jwt)) if may_be_jwt => {
                let resource = presented.and_then(|presented| presented.resource.clone());
                let verified = Box::pin(jwt.verify(token, resource)).await?;
                Ok((verified.identity, Some(verified.claimed_expiry)))
            }
            (outcome, _) => outcome.map(|identity| (identity, None)),
        }
    }
}
