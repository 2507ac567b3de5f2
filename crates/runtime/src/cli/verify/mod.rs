//! `macp verify`: a receipt, evidence, or a whole store.

pub(super) mod bundle;
pub(super) mod store;

mod period;
mod receipt;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use macp_modes::Modes;
use macp_types::{Problem, json, signing::TrustedKeys};
use serde_json::{Map, Value};

use super::{Exit, check::point_at, exit::Usage, read_input, store::Location};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A receipt, a bundle, a period's evidence (`-` is stdin), or a data folder [default: the store]
    path: Option<PathBuf>,
    /// The public keys to trust, as a JWKS or the answer of `GetReceiptKeys`. A receipt or evidence needs them
    #[arg(long, value_name = "JWKS")]
    keys: Option<PathBuf>,
    /// Also show that the store holds all that this note of `macp checkpoint` covered
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    #[command(flatten)]
    store: Location,
}

pub(super) async fn run(args: Args, modes: &Modes) -> anyhow::Result<Exit> {
    let Some(file) = args.path.as_ref().filter(|path| !path.is_dir()) else {
        return store::run(args, modes).await;
    };
    let both_on_stdin = file == "-" && args.keys.as_ref().is_some_and(|keys| keys == "-");
    ensure!(!both_on_stdin, Usage("only one of the file and --keys can be `-`"));
    let cannot_read = || format!("cannot read {}", file.display());
    let mut input: Box<dyn BufRead> = if file == "-" {
        Box::new(io::stdin().lock())
    } else {
        Box::new(BufReader::new(File::open(file).with_context(cannot_read)?))
    };
    ensure!(args.checkpoint.is_none(), Usage("--checkpoint goes with a store, and this is a file"));
    let keys = read_keys(&args.keys.context(Usage(
        "pass --keys with the server's public keys, which it serves at /gate/v1/keys",
    ))?)?;
    let (out, mut bytes) = (&mut io::stdout(), Vec::new());
    let mut read_line =
        |bytes: &mut Vec<u8>| input.read_until(b'\n', bytes).with_context(cannot_read);
    let mut line_start = 0;
    while read_line(&mut bytes)? > 0 && bytes.split_at(line_start).1.trim_ascii().is_empty() {
        line_start = bytes.len();
    }
    if period::begins_with(&bytes) {
        let verified = period::verify(out, file, bytes.as_slice().chain(input), &keys);
        return Ok(Exit::of(verified.with_context(cannot_read)?));
    }
    let text = io::read_to_string(bytes.as_slice().chain(input)).with_context(cannot_read)?;
    let verified = match json::parse_file::<Map<String, Value>>(&text) {
        Ok(members) if members.contains_key("receipt_format") => {
            receipt::verify(out, &members, &keys)?
        }
        Ok(ref members) if let Some(text) = carried(members, ["receipt_json", "receiptJson"]) => {
            receipt::verify(out, &json::parse(text)?, &keys)?
        }
        _ => match bundle::open(&text, &keys) {
            Ok(verified) => verified.describe(out).map(|()| true)?,
            Err(problems) => {
                point_at(out, file, &text, "not verified", &problems)?;
                let is_cut = json::parse_file::<Value>(&text).is_err_and(|error| error.is_eof());
                eprintln!(
                    "The evidence is {}.",
                    if is_cut { "cut short" } else { flaw(&problems) }
                );
                false
            }
        },
    };
    Ok(Exit::of(verified))
}

fn read_keys(jwks: &Path) -> anyhow::Result<TrustedKeys> {
    let text = read_input(jwks)?;
    let answer: Map<String, Value> = json::parse_file(&text).unwrap_or_default();
    TrustedKeys::from_jwks(carried(&answer, ["jwks_json", "jwksJson"]).unwrap_or(&text))
        .with_context(|| jwks.display().to_string())
}

/// The document in an RPC's answer that was saved as it came. Tools for gRPC give the field its second name.
fn carried<'a>(answer: &'a Map<String, Value>, names: [&str; 2]) -> Option<&'a str> {
    names.iter().find_map(|name| answer.get(*name)?.as_str())
}

/// Evidence is foreign if nothing is known to be wrong with it but who signed it.
fn flaw(problems: &[Problem]) -> &'static str {
    let is_untrusted = |problem: &Problem| {
        problem.message.ends_with("not trusted") || problem.message.starts_with("is foreign")
    };
    if problems.iter().all(is_untrusted) { "foreign" } else { "damaged" }
}
