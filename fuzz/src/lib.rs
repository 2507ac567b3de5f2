//! What must hold of each decoder, whatever it is given. None may panic either.

use std::{collections::BTreeSet, sync::LazyLock};

use anyhow::{Context, bail, ensure};
use macp_modes::Modes;
use macp_policy::gate::{Format, Policy, Publication};
use macp_types::{
    AgentId, ErrorCode, Parties, Timestamp,
    canonical::Codec,
    gate::{
        self, Contract, DecisionRecord, DecisionRequest, Status,
        evidence::{Bundle, Chain},
    },
    json,
    receipt::{self, Resolution, Verdict},
    signing::{Signer, TrustedKeys},
    tlog::{Checkpoint, Hash, SignedCheckpoint, TreeHead, VerifierKey},
    wire::{CommitmentPayload, Envelope, PROTOS, PolicyDescriptor},
};
use prost::Message;
use serde::Serialize;
use serde_json::{Map, Value};

pub const TARGETS: [&str; 8] =
    ["canonical", "protobuf", "governance", "policy", "contract", "receipt", "bundle", "note"];

static MODES: LazyLock<Modes> = LazyLock::new(Modes::built_in);
static SIGNER: LazyLock<Signer> = LazyLock::new(|| Signer::from_seed("key", &[7; 32]));
static KEYS: LazyLock<TrustedKeys> =
    LazyLock::new(|| TrustedKeys([("key".to_owned(), SIGNER.public_key())].into()));

/// The only receipt that the trusted key has signed.
pub static RECEIPT: LazyLock<String> = LazyLock::new(|| {
    let payload =
        &CommitmentPayload { action: "refund".into(), ..Default::default() }.encode_to_vec();
    receipt::issue(Resolution { session_id: "s", mode: "m", payload }, "r", Timestamp(0), &SIGNER)
        .unwrap_or_default()
});

/// The only checkpoint that it has signed.
pub static NOTE: LazyLock<SignedCheckpoint> = LazyLock::new(|| {
    Checkpoint::new("log", TreeHead { size: 5, root: Hash::of_leaf(b"") }).sign(&SIGNER)
});

/// Says whether the decoder accepted the input. An error is a finding.
pub fn run(target: &str, input: &[u8]) -> anyhow::Result<bool> {
    if target == "protobuf" {
        return protobuf(input);
    }
    let Ok(text) = str::from_utf8(input) else { return Ok(false) };
    match target {
        "canonical" => canonical(text),
        "governance" => governance(text),
        "policy" => Ok(policy(text, Format::Yaml)? | policy(text, Format::Json)?),
        "contract" => Ok(contract::<DecisionRecord>(text)? | contract::<DecisionRequest>(text)?),
        "receipt" => receipt(text),
        "bundle" => bundle(text),
        "note" => note(text),
        _ => bail!("no target is named {target:?}"),
    }
}

/// A message's name, and its JSON on the lines below. What is written reads back as the same message.
fn canonical(text: &str) -> anyhow::Result<bool> {
    let ((name, text), codec) = (text.split_once('\n').unwrap_or_default(), Codec::new(&*MODES));
    let Some(message) = PROTOS.get_message_by_name(name) else { return Ok(false) };
    let Ok(bytes) = codec.to_bytes(&message, text) else { return Ok(false) };
    let written = codec.to_json(&message, &bytes).context("the bytes do not decode")?;
    let again = codec.to_bytes(&message, &written.to_string())?;
    ensure!(codec.to_json(&message, &again).as_ref() == Some(&written), "{written} changed");
    // A policy's `rules` are text in protobuf, and are spelled anew as an object.
    let is_respelled = written.to_string().contains(r#""rules":"#);
    ensure!(again == bytes || is_respelled, "{written} has other bytes");
    Ok(true)
}

/// An envelope that came by gRPC reaches a subscriber on HTTP with the same payload.
fn protobuf(bytes: &[u8]) -> anyhow::Result<bool> {
    let (Ok(envelope), codec) = (Envelope::decode(bytes), Codec::new(&*MODES)) else {
        return Ok(false);
    };
    let read: Envelope = codec.parse(&codec.render(&envelope).to_string())?;
    // RFC 3339 cannot spell every 64-bit time.
    ensure!(
        Envelope { timestamp_unix_ms: envelope.timestamp_unix_ms, ..read } == envelope,
        "it changed"
    );
    Ok(true)
}

/// A mode's name, and rules on the lines below. What is admitted, the mode can read.
fn governance(text: &str) -> anyhow::Result<bool> {
    let (mode, rules) = text.split_once('\n').unwrap_or_default();
    let policy = PolicyDescriptor {
        policy_id: "p".into(),
        mode: mode.into(),
        schema_version: 3,
        rules: rules.into(),
        ..Default::default()
    };
    if macp_policy::admit(&policy).is_err() {
        return Ok(false);
    }
    MODES.check_rules(&policy)?;
    let parties = Parties::new(AgentId::new("a"), ["a", "b"]);
    for bound in MODES.iter().filter(|definition| mode == "*" || mode == definition.name()) {
        let refusal = bound.check_start(&parties, rules).err();
        ensure!(
            refusal
                .as_ref()
                .is_none_or(|refusal| refusal.code != ErrorCode::InvalidPolicyDefinition),
            "{refusal:?}"
        );
    }
    Ok(true)
}

/// What is published loads again, from the form in which the store and evidence keep it.
fn policy(text: &str, format: Format) -> anyhow::Result<bool> {
    let published = match Publication::check(text, format) {
        Ok(published) => published,
        Err(problems) => {
            // The command line looks these up to show them.
            for problem in problems.iter() {
                macp_policy::gate::line_of(text, &problem.path);
            }
            return Ok(false);
        }
    };
    let stored = json::parse(&json::canonical(&published.document))?;
    ensure!(gate::evidence::policy_digest(&stored) == published.digest(), "its digest changed");
    ensure!(
        Policy::load(&stored)?.document() == published.policy.document(),
        "its meaning changed"
    );
    Ok(true)
}

fn contract<T: Contract + Serialize + PartialEq>(text: &str) -> anyhow::Result<bool> {
    let Ok(document) = T::parse(text) else { return Ok(false) };
    ensure!(T::parse(&serde_json::to_string(&document)?)? == document, "it changed");
    Ok(true)
}

/// Nothing is attested but what was signed.
fn receipt(text: &str) -> anyhow::Result<bool> {
    let Ok(receipt) = json::parse::<Map<String, Value>>(text) else { return Ok(false) };
    let is_attested = receipt::verify(&receipt, &KEYS).verdict == Verdict::Attested;
    let claims = |mut members: Map<String, Value>| {
        members.remove("attestations");
        json::canonical(&members.into())
    };
    ensure!(
        !is_attested || claims(receipt) == claims(json::parse(&RECEIPT)?),
        "a forgery is attested"
    );
    Ok(is_attested)
}

/// A note or a verifier key. What is read is written back the same, and nothing verifies but what was signed.
fn note(text: &str) -> anyhow::Result<bool> {
    if let Ok(key) = text.parse::<VerifierKey>() {
        ensure!(key.to_string().parse() == Ok(key), "the key changed");
        return Ok(true);
    }
    let Ok(note) = text.parse::<SignedCheckpoint>() else { return Ok(false) };
    let (claimed, signed) = (note.unverified(), NOTE.unverified());
    let again: SignedCheckpoint = note.to_string().parse()?;
    ensure!(again == note, "the note changed");
    ensure!(note.verify([SIGNER.public_key()]).is_err() || claimed == signed, "a forgery verifies");
    // Any size must be safe to check a proof with.
    let proof = [signed.tree.root; 3];
    let is_proven = claimed.tree.extends(&signed.tree, &proof)
        || signed.tree.extends(&claimed.tree, &proof)
        || claimed.tree.includes(b"", claimed.tree.size / 2, &proof);
    ensure!(!is_proven, "a made-up proof holds");
    Ok(true)
}

/// A server that lies can sign anything, so the input is chained and signed anew before it is verified.
fn bundle(text: &str) -> anyhow::Result<bool> {
    ensure!(Bundle::open(text, &KEYS).is_err(), "a bundle opens that the key never signed");
    let Ok(mut bundle) = json::parse::<Bundle>(text) else { return Ok(false) };
    for chain in bundle.session.iter_mut().chain(&mut bundle.decisions) {
        for event in std::mem::replace(chain, Chain::new(&chain.id)).events {
            chain.push(event);
        }
    }
    bundle.sign(&SIGNER);
    let opened = Bundle::open(&serde_json::to_string(&bundle)?, &KEYS);
    let Ok(views) = opened.and_then(|bundle| macp_policy::gate::verify(&bundle)) else {
        return Ok(false);
    };
    for view in views.iter().filter(|view| view.status == Status::Redeemed) {
        let in_time = view.redemption.as_ref().map(|deed| deed.utc) < view.record.expires_utc;
        let people: BTreeSet<_> = view
            .approvals
            .iter()
            .filter_map(|approval| Some(&approval.by.as_ref()?.person))
            .collect();
        let seats: u64 =
            view.record.required_approvals.iter().map(|required| u64::from(required.count)).sum();
        let is_seated = people.len() as u64 >= seats
            && (seats > 0 || view.record.decision == gate::Verdict::Allow);
        ensure!(in_time && is_seated && view.rejection.is_none(), "this verifies: {view:?}");
    }
    Ok(true)
}
