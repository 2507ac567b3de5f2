//! The console's settings.

use std::num::NonZeroU32;

use super::Switch;

const NAME_CLAIM: &str = "sub";
const ROLES_CLAIM: &str = "roles";
const TENANTS_CLAIM: &str = "tenants";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Console")]
#[non_exhaustive]
pub struct ConsoleSettings {
    /// How long a sign-in lasts. Roles from a provider are as old as the sign-in
    #[arg(long, env = "MACP_CONSOLE_SIGN_IN_SECS", value_name = "SECS", default_value = "28800")]
    pub console_sign_in_secs: NonZeroU32,

    /// Let people sign in through this OpenID Connect provider
    #[arg(long, env = "MACP_OIDC_ISSUER", value_name = "URL")]
    pub oidc_issuer: Option<String>,

    /// The console's client id there
    #[arg(long, env = "MACP_OIDC_CLIENT_ID", value_name = "ID")]
    pub oidc_client_id: Option<String>,

    /// Its secret, unless it is a public client
    #[arg(
        long,
        env = "MACP_OIDC_CLIENT_SECRET",
        value_name = "SECRET",
        allow_hyphen_values = true
    )]
    pub oidc_client_secret: Option<String>,

    /// Scopes to ask for, beside `openid`
    #[arg(long, env = "MACP_OIDC_SCOPES", value_name = "LIST", value_delimiter = ',')]
    pub oidc_scopes: Vec<String>,

    /// The claim that names the person, as `acts_for` does. A claim is a name or a JSON Pointer
    #[arg(long, env = "MACP_OIDC_NAME_CLAIM", value_name = "CLAIM", default_value = NAME_CLAIM)]
    pub oidc_name_claim: String,

    /// The claim that lists the person's roles
    #[arg(long, env = "MACP_OIDC_ROLES_CLAIM", value_name = "CLAIM", default_value = ROLES_CLAIM)]
    pub oidc_roles_claim: String,

    /// The claim that lists the person's tenants
    #[arg(long, env = "MACP_OIDC_TENANTS_CLAIM", value_name = "CLAIM", default_value = TENANTS_CLAIM)]
    pub oidc_tenants_claim: String,

    /// Tenants of everyone who signs in there
    #[arg(long, env = "MACP_OIDC_TENANTS", value_name = "LIST", value_delimiter = ',')]
    pub oidc_tenants: Vec<String>,

    /// Holders of this role are observers, who read every session
    #[arg(long, env = "MACP_OIDC_OBSERVER_ROLE", value_name = "ROLE")]
    pub oidc_observer_role: Option<String>,

    /// Those observers read only the sessions begun by credentials of their tenants
    #[arg(long, env = "MACP_OIDC_CONFINE_TO_TENANTS", switch = ())]
    pub oidc_confine_to_tenants: bool,

    /// It ends the name of each cookie.
    #[arg(skip)]
    pub(crate) cookie_suffix: String,
}

impl ConsoleSettings {
    /// Whether any of the settings that say what claims mean is not at its default.
    pub(crate) fn maps_claims(&self) -> bool {
        let claims = [&self.oidc_name_claim, &self.oidc_roles_claim, &self.oidc_tenants_claim];
        claims != [NAME_CLAIM, ROLES_CLAIM, TENANTS_CLAIM]
            || !self.oidc_tenants.is_empty()
            || self.oidc_observer_role.is_some()
            || self.oidc_confine_to_tenants
    }
}
