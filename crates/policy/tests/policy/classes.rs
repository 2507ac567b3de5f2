//! Addresses, hosts and paths: what is refused, and that nothing from outside gets into an inside class.

use std::sync::LazyLock;

use macp_policy::gate::Policy;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use crate::{case::decide, support::policy};

/// Each value's class, or the cause of its refusal.
fn classed(policy: &Policy, name: &str, value: &str) -> Result<String, String> {
    let decision = decide(policy, &json!({ name: value }).to_string())
        .map_err(|problems| problems[0].message.clone())?;
    Ok(decision.terms().record.inputs[name].as_str().unwrap().to_owned())
}

static INSIDE: LazyLock<Policy> = LazyLock::new(|| {
    policy(
        r#"
parameters: {email: {type: email, optional: true}, url: {type: url, optional: true}, path: {type: path, optional: true}}
inputs:
  email: {from: parameter, parameter: email, classes: [{name: inside, match: ["*@In.example"]}, {name: outside}]}
  url: {from: parameter, parameter: url, classes: [{name: inside, match: [in.example, "*.IN.example"]}, {name: outside}]}
  path: {from: parameter, parameter: path, classes: [{name: secret, match: ["/**/.env*", "/**/.ssh/**"]}, {name: inside, match: ["/in/**"]}, {name: outside}]}
rules: []"#,
    )
});

#[test]
fn each_value_gets_its_class_or_the_cause_of_its_refusal() {
    for (name, value, expected) in [
        ("email", "A.O'b+c@IN.example", "inside"),
        ("email", "a@in.example.out.example", "outside"),
        ("email", "a@sub.in.example", "outside"),
        ("email", "Ann <a@in.example>", "display name"),
        ("email", "<a@in.example>", "display name"),
        ("email", "a b@in.example", "no space"),
        ("email", "\"a\"@in.example", "quotes"),
        ("email", "a(x)@in.example", "comment"),
        ("email", "a@out.example,b@in.example", "several"),
        ("email", "a@out.example@in.example", "several"),
        ("email", "a@in.example\r\nBcc: x", "line break"),
        ("email", "a%out.example@in.example", "routed"),
        ("email", "out.example!a@in.example", "routed"),
        ("email", "=?utf-8?q?a=40out.example=3e?=@in.example", "encoded word"),
        ("email", "\u{430}@in.example", "ASCII"),
        ("email", "a@in.example.", "such as"),
        ("url", "HTTPS://In.Example.:8443/a?b#c", "inside"),
        ("url", "http://a.b.in.example", "inside"),
        ("url", "https://out.example/.in.example", "outside"),
        ("url", "https://out.example#@in.example", "outside"),
        ("url", "https://plugin.example", "outside"),
        ("url", "http://[::1]:80/", "outside"),
        ("url", "https://in.example@out.example", "user info"),
        ("url", "https://@in.example", "user info"),
        ("url", "https://in.example\\@out.example", "backslash"),
        ("url", "https://in.exa\tmple", "control character"),
        ("url", " https://in.example", "white space"),
        ("url", "https://%69n.example", "parsing changes"),
        ("url", "https://in\u{3002}example", "parsing changes"),
        ("url", "http://1.2.3.4.", "parsing changes"),
        ("url", "http://0x7f.1", "parsing changes"),
        ("url", "https:///in.example", "parsing changes"),
        ("url", "https://out.example;.in.example", "no DNS name"),
        ("url", "https:in.example", "absolute URL"),
        ("url", "ftp://in.example", "absolute URL"),
        ("path", "/in", "inside"),
        ("path", "//in//.hidden/a~/", "inside"),
        ("path", "/inn/a", "outside"),
        ("path", "/", "outside"),
        ("path", "/.env", "secret"),
        ("path", "/in/a/.env.local/", "secret"),
        ("path", "/in/.ssh", "secret"),
        ("path", "in/a", "absolute path"),
        ("path", "~/in", "`~`"),
        ("path", "/in/~/a", "`~`"),
        ("path", "/in/../etc", "`..` segment"),
        ("path", "/in/./a", "`..` segment"),
        ("path", "/in/a\\b", "backslash"),
        ("path", "/in/a\0", "control character"),
    ] {
        match classed(&INSIDE, name, value) {
            Ok(class) => assert_eq!(class, expected, "{value}"),
            Err(cause) => assert!(cause.contains(expected), "{value}: {cause}"),
        }
    }
}

#[test]
fn each_kind_of_text_has_its_limit_of_length() {
    for (name, before, after, room) in [
        ("email", "", "@b", 254 - 2),
        ("url", "http://b/", "", 8192 - 9),
        ("url", "http://", "", 253),
        ("path", "/", "", 4096 - 1),
    ] {
        let is_taken =
            |length| classed(&INSIDE, name, &[before, &"a".repeat(length), after].concat()).is_ok();
        assert!(is_taken(room) && !is_taken(room + 1) && !is_taken(room + 2), "{before}{after}");
    }
}

/// Texts made of the pieces that such tricks use.
fn made_of(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(pieces), 0..6).prop_map(|pieces| pieces.concat())
}

/// A plain matcher that shares nothing with the gate's.
fn fits<T: PartialEq>(pattern: &[T], text: &[T], any: &T, same: &dyn Fn(&T, &T) -> bool) -> bool {
    match pattern.split_first() {
        None => text.is_empty(),
        Some((first, rest)) if first == any => {
            (0..=text.len()).any(|skipped| fits(rest, &text[skipped..], any, same))
        }
        Some((first, rest)) => {
            text.first().is_some_and(|next| same(first, next)) && fits(rest, &text[1..], any, same)
        }
    }
}

fn text_fits(pattern: &str, text: &str) -> bool {
    fits(pattern.as_bytes(), text.as_bytes(), &b'*', &u8::eq)
}

fn class_by(kind: &str, pattern: &str) -> Policy {
    let classes = json!([{ "name": "in", "match": [pattern] }, { "name": "out" }]);
    policy(&format!(
        "parameters: {{v: {{type: {kind}}}}}\ninputs: {{v: {{from: parameter, parameter: v, classes: {classes}}}}}\nrules: []"
    ))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn no_outside_address_is_inside(
        before in made_of(&["a", "out.example", "@", "%", "!", ",", ";", " ", "<", ">", "\"", "(", ")", "\n", ":", ".", "\u{ff20}"]),
        after in made_of(&["", "", "", "", "", "", ".", ">", "@out.example", ".out.example", "\n"]),
    ) {
        let address = format!("{before}@in.example{after}");
        if classed(&INSIDE, "email", &address).as_deref() == Ok("inside") {
            prop_assert!(after.is_empty() && before.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '.'), "{address}");
        }
    }

    #[test]
    fn no_outside_host_is_inside(
        before in made_of(&["a", ".", ".", "out.example", "@", ":", "/", "\\", "?", "#", ";", "%2e", "%40", "\t", "\u{3002}", "["]),
        after in made_of(&["", "", "", "", ".", ":1", "/", "@out.example", ".out.example", "\\", "#", "%00"]),
    ) {
        let url = format!("https://{before}in.example{after}");
        if classed(&INSIDE, "url", &url).as_deref() == Ok("inside") {
            // Both as a browser reads it, and as RFC 3986 does.
            let by_browser = url::Url::parse(&url).unwrap().host_str().unwrap().to_owned();
            let authority = url.trim_start_matches("https://").split(['/', '?', '#']).next().unwrap();
            let by_rfc = authority.rsplit('@').next().unwrap().split(':').next().unwrap();
            for host in [by_browser.as_str(), by_rfc].map(|host| host.trim_end_matches('.')) {
                prop_assert!(format!(".{host}").ends_with(".in.example"), "{url}");
            }
        }
    }

    #[test]
    fn no_outside_or_secret_path_is_inside(
        before in made_of(&["", "", "", "/", ".", "~", "/out"]),
        after in made_of(&["/", "/", "/a", "/..", "/.", "..", "x", "\\..", "/.ssh", "/.env", "\0"]),
    ) {
        let path = format!("{before}/in{after}");
        if classed(&INSIDE, "path", &path).as_deref() == Ok("inside") {
            use std::path::{Component, Path};
            let resolved = Path::new(&path);
            prop_assert!(resolved.starts_with("/in"), "{path}");
            let is_plain = |part| matches!(part, Component::Normal(name) if name != ".ssh");
            prop_assert!(resolved.components().skip(1).all(is_plain), "{path}");
 prop_assert!(!resolved.file_name().unwrap().to_string_lossy().starts_with(".env"), "{path}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn only_a_star_is_special_in_a_strings_pattern(
        pattern in made_of(&["*", "*", "a", ".", "..", "/", "?", "[a]", "{a,b}", "\\", "\n", "é"]),
        filling in made_of(&["a", "b", ".", "/", "/..", "\n", "é", "$"]),
    ) {
        prop_assume!(!pattern.is_empty());
        let policy = class_by("string", &pattern);
        for text in [pattern.replace('*', &filling), pattern.replace(['?', '*'], "a"), filling] {
            prop_assert_eq!(classed(&policy, "v", &text).unwrap() == "in", text_fits(&pattern, &text), "{:?}", text);
        }
    }

    #[test]
    fn a_paths_pattern_goes_segment_by_segment(
        pattern in prop::collection::vec(prop::sample::select(&["**", "*", "a", ".a", "a*", "*.b", "b."][..]), 1..5),
        paths in prop::collection::vec(prop::collection::vec(prop::sample::select(&["a", ".a", "a.b", "b."][..]), 1..5), 20),
    ) {
        let policy = class_by("path", &format!("/{}", pattern.join("/")));
        for path in paths {
            let expected = fits(&pattern, &path, &"**", &|pattern, segment| text_fits(pattern, segment));
            prop_assert_eq!(classed(&policy, "v", &format!("/{}", path.join("/"))).unwrap() == "in", expected, "{:?}", path);
        }
    }
}
