//! Addresses, URLs and paths. The tool gets a value as it was sent, so a form that the tool could
//! read otherwise than the gate does is refused, and never tidied.

use std::borrow::Cow;

use macp_types::gate::ParameterType;
use url::Url;

// The limits of RFC 5321, RFC 1035, common web servers and Linux.
const MAX_EMAIL_BYTES: usize = 254;
const MAX_HOST_BYTES: usize = 253;
const MAX_URL_BYTES: usize = 8192;
const MAX_PATH_BYTES: usize = 4096;

/// Checks a text, and gives what patterns are compared with. An error completes "this parameter ...".
pub(in crate::gate) fn comparable(kind: ParameterType, text: &str) -> Result<Cow<'_, str>, String> {
    match kind {
        ParameterType::Email => email(text).map(Cow::Owned),
        ParameterType::Url => host(text).map(Cow::Owned),
        ParameterType::Path => path(text).map(Cow::Owned),
        _ => Ok(Cow::Borrowed(text)),
    }
}

fn refuse_if(holds: bool, cause: &str) -> Result<(), String> {
    if holds { Err(cause.to_owned()) } else { Ok(()) }
}

fn check_length(text: &str, limit: usize) -> Result<(), String> {
    if text.len() > limit { Err(format!("is over the limit of {limit} bytes")) } else { Ok(()) }
}

fn email(text: &str) -> Result<String, String> {
    check_length(text, MAX_EMAIL_BYTES)?;
    refuse_if(!text.is_ascii(), "must be an address in ASCII")?;
    refuse_if(text.contains(char::is_control), "has a line break or another control character")?;
    refuse_if(
        text.contains([',', ';']) || text.matches('@').count() > 1,
        "must be one address, and not several",
    )?;
    refuse_if(text.contains(['<', '>']), "must be a bare address, with no display name")?;
    refuse_if(text.contains(['"', '\\']), "must be a bare address, with no quotes")?;
    refuse_if(text.contains(['(', ')']), "must be a bare address, with no comment")?;
    refuse_if(text.contains(' '), "must be a bare address, with no space or display name")?;
    refuse_if(text.contains(['%', '!']), "has `%` or `!`, by which mail can be routed elsewhere")?;
    refuse_if(text.contains("=?"), "has an encoded word, which can hide another address")?;
    let is_dotted = |part: &str, marks: &str| {
        let fits = |letter: char| letter.is_ascii_alphanumeric() || marks.contains(letter);
        part.split('.').all(|word| !word.is_empty() && word.chars().all(fits))
    };
    let is_address = text.split_once('@').is_some_and(|(local, domain)| {
        is_dotted(local, "#$&'*+-/=?^_`{|}~") && is_dotted(domain, "-")
    });
    refuse_if(!is_address, "must be an address such as name@example.com")?;
    Ok(text.to_ascii_lowercase())
}

fn host(text: &str) -> Result<String, String> {
    check_length(text, MAX_URL_BYTES)?;
    refuse_if(text.contains(char::is_control), "has a control character")?;
    refuse_if(text.contains(char::is_whitespace), "has white space")?;
    refuse_if(text.contains('\\'), "has a backslash")?;
    let is_web =
        |scheme: &str| ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web));
    let (_, rest) = (text.split_once("://").filter(|(scheme, _)| is_web(scheme)))
        .ok_or("must be an absolute URL that starts with http:// or https://")?;
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    refuse_if(authority.contains('@'), "has user info before its host")?;
    let url = Url::parse(text).map_err(|cause| format!("is not a URL: {cause}"))?;
    let host = url.host_str().unwrap_or_default();
    let after_host = authority.split_at_checked(host.len()).filter(|(written, port)| {
        written.eq_ignore_ascii_case(host) && (port.is_empty() || port.starts_with(':'))
    });
    refuse_if(
        after_host.is_none(),
        "has a host that parsing changes; write it in ASCII, with no escapes, and an IP address in its usual form",
    )?;
    let host = host.strip_suffix('.').unwrap_or(host);
    // Browsers allow marks such as `;` and `{`, at which other parsers end the host.
    let fits = |letter: char| letter.is_ascii_alphanumeric() || "-_[:]".contains(letter);
    let is_name = host.split('.').all(|label| !label.is_empty() && label.chars().all(fits));
    refuse_if(
        !is_name || host.len() > MAX_HOST_BYTES,
        "has a host that is no DNS name or IP address",
    )?;
    Ok(host.to_owned())
}

fn path(text: &str) -> Result<String, String> {
    check_length(text, MAX_PATH_BYTES)?;
    refuse_if(text.contains(char::is_control), "has a control character")?;
    refuse_if(text.contains('\\'), "has a backslash")?;
    let segments: Vec<_> = text.split('/').filter(|segment| !segment.is_empty()).collect();
    refuse_if(
        text.starts_with('~') || segments.contains(&"~"),
        "has `~`; it must be an absolute path, written out",
    )?;
    refuse_if(!text.starts_with('/'), "must be an absolute path, which starts with /")?;
    refuse_if(segments.contains(&".") || segments.contains(&".."), "has a `.` or `..` segment")?;
    Ok(format!("/{}", segments.join("/")))
}
