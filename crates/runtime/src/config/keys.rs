use std::path::PathBuf;

use super::Switch;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Keys and receipts")]
#[non_exhaustive]
pub struct KeySettings {
    /// The folder of the signing and hashing keys, which are made at the first start [default: `keys` in the data folder]
    #[arg(long, env = "MACP_KEYS_DIR", value_name = "DIR")]
    pub keys_dir: Option<PathBuf>,

    /// An Ed25519 key to sign with instead, as PKCS#8 PEM or a private JWK
    #[arg(long, env = "MACP_RECEIPT_SIGNING_KEY_PATH", value_name = "FILE")]
    pub receipt_signing_key_path: Option<PathBuf>,

    /// The same, as text
    #[arg(long, env = "MACP_RECEIPT_SIGNING_KEY", value_name = "KEY", allow_hyphen_values = true)]
    pub receipt_signing_key: Option<String>,

    /// That key's id. PEM needs one
    #[arg(long, env = "MACP_RECEIPT_SIGNING_KID", value_name = "ID")]
    pub receipt_signing_kid: Option<String>,

    /// A JWKS of retired public keys, which are still served
    #[arg(long, env = "MACP_RECEIPT_PUBLIC_KEYS_PATH", value_name = "FILE")]
    pub receipt_public_keys_path: Option<PathBuf>,

    /// The server's name in receipts [default: made with the store]
    #[arg(long, env = "MACP_RUNTIME_ID", value_name = "NAME")]
    pub runtime_id: Option<String>,

    /// Start although keys that the store was used with are lost
    #[arg(long, env = "MACP_ACCEPT_NEW_KEYS", switch = ())]
    pub accept_new_keys: bool,
}
