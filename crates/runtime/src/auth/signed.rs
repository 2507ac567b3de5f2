//! What is checked of every JWT, be it an access token or an ID token.

use jsonwebtoken::{Header, Validation, errors::ErrorKind};
use macp_types::{Refusal, ensure, refuse};

use super::{Claims, jwks::Key};

/// How far the issuer's clock may be from ours.
pub(super) const LEEWAY_SECS: u32 = 60;

/// The claims of a token that is signed by one of `keys`, in time, and for one of `audiences`, of
/// which a refusal names the first. The caller has checked the header's algorithm.
pub(crate) fn claims(
    token: &str,
    header: &Header,
    keys: &[Key],
    issuer: &str,
    audiences: &[&str],
) -> Result<Claims, Refusal> {
    ensure!(
        header.crit.is_none(),
        Unauthenticated,
        "the JWT has critical headers, and none is understood"
    );
    let mut validation = Validation::new(header.alg);
    validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
    validation.set_issuer(&[issuer]);
    validation.set_audience(audiences);
    validation.validate_nbf = true;
    validation.leeway = LEEWAY_SECS.into();

    let named = keys.iter().any(|key| key.id.is_some() && key.id == header.kid);
    let outcome = keys
        .iter()
        .filter(|key| (!named || key.id == header.kid) && key.is_for(header.alg))
        .map(|key| jsonwebtoken::decode(token, &key.key, &validation))
        .find(|outcome| {
            !outcome.as_ref().is_err_and(|error| *error.kind() == ErrorKind::InvalidSignature)
        })
        .ok_or_else(|| refuse!(Unauthenticated, "the JWT is not signed by a trusted key"))?;
    outcome.map(|token| Claims(token.claims)).map_err(|error| match error.kind() {
        ErrorKind::ExpiredSignature => expired(),
        ErrorKind::ImmatureSignature => refuse!(Unauthenticated, "the JWT is not valid yet"),
        ErrorKind::InvalidIssuer => refuse!(Unauthenticated, "the JWT's `iss` is not {}", issuer),
        ErrorKind::InvalidAudience => {
            let audience = audiences.first().copied().unwrap_or_default();
            refuse!(Unauthenticated, "the JWT's `aud` is not {}", audience)
        }
        ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
            refuse!(Unauthenticated, "the JWT's claim {} is missing or malformed", claim)
        }
        _ => refuse!(Unauthenticated, "the JWT is malformed"),
    })
}

pub(super) fn expired() -> Refusal {
    refuse!(Unauthenticated, "the JWT has expired")
}
