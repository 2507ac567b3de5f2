//! `macp keys`.

use std::path::PathBuf;

use super::{Exit, output};
use crate::keys;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a signing key and a hashing key, as a first start would, and print the public key as a JWKS
    Make {
        /// The folder for `signing.jwk` and `hashing.key`. It is made if need be
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

pub(super) fn run(Command::Make { folder }: Command) -> anyhow::Result<Exit> {
    output::line(keys::make(&folder)?.jwks())?;
    eprintln!(
        "Made the keys in {}. Give every node these same files in MACP_KEYS_DIR, and back them up apart from the store.",
        folder.display()
    );
    Ok(Exit::Done)
}
