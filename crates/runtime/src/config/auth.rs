use std::path::PathBuf;

use jsonwebtoken::Algorithm;
use url::Url;

use super::Switch;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Identity")]
#[non_exhaustive]
pub struct AuthSettings {
    /// A JSON file of static tokens. A change takes effect within two seconds
    #[arg(long, env = "MACP_AUTH_TOKENS_FILE", value_name = "FILE")]
    pub auth_tokens_file: Option<PathBuf>,

    /// The same, as text. It wins over the file
    #[arg(long, env = "MACP_AUTH_TOKENS_JSON", value_name = "JSON")]
    pub auth_tokens_json: Option<String>,

    /// Accept JWTs with this `iss`
    #[arg(long, env = "MACP_AUTH_ISSUER", value_name = "ISSUER")]
    pub auth_issuer: Option<String>,

    /// The `aud` that a JWT must have
    #[arg(
        long,
        env = "MACP_AUTH_AUDIENCE",
        value_name = "AUDIENCE",
        default_value = "macp-runtime"
    )]
    pub auth_audience: String,

    /// Where the issuer's keys are fetched
    #[arg(long, env = "MACP_AUTH_JWKS_URL", value_name = "URL")]
    pub auth_jwks_url: Option<Url>,

    /// The issuer's keys, as text. It wins over the URL
    #[arg(long, env = "MACP_AUTH_JWKS_JSON", value_name = "JSON")]
    pub auth_jwks_json: Option<String>,

    /// How long fetched keys are used before they are fetched again
    #[arg(long, env = "MACP_AUTH_JWKS_TTL_SECS", value_name = "SECS", default_value = "300")]
    pub auth_jwks_ttl_secs: u32,

    /// The algorithms that a JWT may be signed with
    #[arg(long, env = "MACP_AUTH_JWT_ALGS", value_name = "LIST", default_value = "RS256,ES256", value_delimiter = ',', value_parser = algorithm)]
    pub auth_jwt_algs: Vec<Algorithm>,

    /// Accept only JWTs whose `typ` is `at+jwt`, so that an ID token cannot pass for an access token
    #[arg(long, env = "MACP_AUTH_REQUIRE_AT_JWT", switch = ())]
    pub auth_require_at_jwt: bool,

    /// A JSON file that gives names, roles and tenants by an issuer's claims, for JWTs and sign-ins alike. It is read at start-up
    #[arg(long, env = "MACP_AUTH_CLAIMS_FILE", value_name = "FILE")]
    pub auth_claims_file: Option<PathBuf>,
}

fn algorithm(name: &str) -> Result<Algorithm, &'static str> {
    let name = name.trim().to_uppercase().replace("EDDSA", "EdDSA");
    name.parse().map_err(|_| "it is not an algorithm such as RS256, PS256, ES256, EdDSA or HS256")
}
