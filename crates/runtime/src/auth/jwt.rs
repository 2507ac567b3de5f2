//! JSON Web Tokens.

use std::sync::Arc;

use hashlink::LruCache;
use jsonwebtoken::Algorithm;
use macp_types::{Refusal, ensure, refuse};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::{
    AuthSettings, Claims, Grants, Identity, Mapping,
    jwks::{Jwks, Key},
    signed::{self, LEEWAY_SECS},
    tokens::{self, TokenHash},
};

/// Checking a signature costs more than the rest of a message, so this many results are kept.
const REMEMBERED: usize = 4096;

/// A token, and the further audience that it was checked for.
type Use = (TokenHash, Option<Arc<str>>);

pub(super) struct Jwt {
    pub(super) issuer: String,
    audience: String,
    algorithms: Vec<Algorithm>,
    requires_at_jwt: bool,
    mapping: Mapping,
    jwks: Jwks,
    verified: Mutex<LruCache<Use, Verified>>,
}

#[derive(Clone)]
pub(super) struct Verified {
    pub(super) identity: Arc<Identity>,
    /// Its `exp`, and that with the leeway.
    pub(super) claimed_expiry: f64,
    pub(super) expires: f64,
    key_id: Option<String>,
    /// The result holds only while these are the keys.
    keys: Arc<[Key]>,
}

/// The claims that mean the same whatever the issuer.
#[derive(Deserialize)]
struct Fixed {
    exp: f64,
    macp_scopes: Option<Grants>,
}

impl Jwt {
    pub(super) fn new(
        issuer: String,
        settings: &AuthSettings,
        jwks: Jwks,
        mapping: Mapping,
    ) -> Self {
        Self {
            issuer,
            audience: settings.auth_audience.clone(),
            algorithms: settings.auth_jwt_algs.clone(),
            requires_at_jwt: settings.auth_require_at_jwt,
            mapping,
            jwks,
            verified: Mutex::new(LruCache::new(REMEMBERED)),
        }
    }

    /// `resource` is a further audience, which holds for this use alone.
    pub(super) async fn verify(
        &self,
        token: &str,
        resource: Option<Arc<str>>,
    ) -> Result<Verified, Refusal> {
        let remembered_as = (tokens::hash(token), resource.clone());
        let known = self.verified.lock().get(&remembered_as).cloned();
        if let Some(known) = known.filter(|known| now() < known.expires)
            && Arc::ptr_eq(&self.keys(known.key_id.as_deref()).await?, &known.keys)
        {
            return Ok(known);
        }

        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| refuse!(Unauthenticated, "the token is not known, and is not a JWT"))?;
        let algorithm = format!("{:?}", header.alg);
        ensure!(
            self.algorithms.contains(&header.alg),
            Unauthenticated,
            "{algorithm} is not among MACP_AUTH_JWT_ALGS"
        );
        let kind = header.typ.as_deref().unwrap_or_default().to_ascii_lowercase();
        ensure!(
            !self.requires_at_jwt || matches!(&*kind, "at+jwt" | "application/at+jwt"),
            Unauthenticated,
            "the JWT's `typ` is not at+jwt, so it is not an access token"
        );
        let keys = self.keys(header.kid.as_deref()).await?;
        let audiences: Vec<_> = [&*self.audience].into_iter().chain(resource.as_deref()).collect();
        let Claims(claims) = signed::claims(token, &header, &keys, &self.issuer, &audiences)?;

        let mut scopes = claims.get("macp_scopes").and_then(Value::as_object).into_iter().flatten();
        if let Some((key, known)) =
            scopes.find_map(|(key, _)| Some((key, tokens::misspelled(key)?)))
        {
            return Err(refuse!(
                Unauthenticated,
                "the JWT's scope {} is not known; did you mean `{known}`?",
                key
            ));
        }
        let Fixed { exp, macp_scopes } =
            serde_path_to_error::deserialize(&claims).map_err(|error| {
                refuse!(
                    Unauthenticated,
                    "the JWT's claim {} is malformed",
                    error.path().to_string()
                )
            })?;
        let (name, grants) =
            self.mapping.apply(&Claims(claims), macp_scopes.unwrap_or_default())?;
        let (identity, expires) = (Identity::new(&name, grants)?, exp + f64::from(LEEWAY_SECS));
        let verified =
            Verified { identity, claimed_expiry: exp, expires, key_id: header.kid, keys };
        self.verified.lock().insert(remembered_as, verified.clone());
        Ok(verified)
    }

    /// How many of the issuer's keys can check a JWT.
    pub(super) async fn probe(&self) -> anyhow::Result<usize> {
        let keys = self.jwks.probe().await?;
        let count = keys
            .iter()
            .filter(|key| self.algorithms.iter().any(|algorithm| key.is_for(*algorithm)))
            .count();
        anyhow::ensure!(
            count > 0,
            "none of the issuer's keys is for an algorithm in MACP_AUTH_JWT_ALGS"
        );
        Ok(count)
    }

    /// Without them nothing is known about a token, so its holder must not be told that it is bad.
    async fn keys(&self, wanted: Option<&str>) -> Result<Arc<[Key]>, Refusal> {
        let keys = self.jwks.keys(wanted).await;
        keys.ok_or_else(|| refuse!(InternalError, "the issuer's keys cannot be fetched; try again"))
    }
}

/// In seconds, as JWTs count.
pub(super) fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
