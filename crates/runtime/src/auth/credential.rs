//! What the console keeps of a credential, so that it never has to keep the credential.

use std::sync::Arc;

use macp_types::{Refusal, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    Authenticator, Grants, Identity,
    tokens::{self, TokenHash},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Credential {
    /// It is looked up at each use, so a change to the token file holds at once.
    Token(TokenHash),
    /// What an issuer said in a JWT or an ID token.
    Vouched {
        issuer: String,
        sender: String,
        grants: Grants,
    },
    Dev(String),
}

impl Authenticator {
    /// Checks a token, and gives what to keep of it and when that lapses.
    pub(crate) async fn remember(&self, token: &str) -> Result<(Credential, Timestamp), Refusal> {
        let hash = tokens::hash(token);
        match (self.without_jwt(token), &self.jwt) {
            (Ok(identity), _) if identity.is_dev => {
                Ok((Credential::Dev(token.to_owned()), Timestamp::MAX))
            }
            (Ok(_), _) => Ok((Credential::Token(hash), Timestamp::MAX)),
            (Err(_), Some(jwt)) if token.contains('.') => {
                let verified = Box::pin(jwt.verify(token, None)).await?;
                let (sender, grants) =
                    (verified.identity.sender().to_string(), verified.identity.grants.clone());
                #[expect(clippy::cast_possible_truncation, reason = "it saturates")]
                let expires = Timestamp((verified.expires * 1000.0) as i64);
                Ok((Credential::Vouched { issuer: jwt.issuer.clone(), sender, grants }, expires))
            }
            (Err(refusal), _) => Err(refusal),
        }
    }

    /// Who a kept credential stands for now. The server's settings may have changed since it was
    /// kept, so its source must still be trusted.
    pub(crate) fn recall(
        &self,
        credential: &Credential,
        oidc_issuer: Option<&str>,
    ) -> Option<Arc<Identity>> {
        match credential {
            Credential::Token(hash) => self.static_token(hash).ok(),
            Credential::Vouched { issuer, sender, grants } => {
                let trusted = [self.jwt.as_ref().map(|jwt| jwt.issuer.as_str()), oidc_issuer];
                Identity::new(sender, grants.clone())
                    .ok()
                    .filter(|_| trusted.contains(&Some(issuer)))
            }
            Credential::Dev(sender) => self.is_dev().then(|| {
                // Anyone can be anyone, so hiding a session would only be a nuisance.
                let mut identity = Identity::dev(sender);
                Arc::make_mut(&mut identity).grants.is_observer = true;
                identity
            }),
        }
    }
}
