//! OpenID Connect, against a provider on loopback that insists on PKCE and the client's secret.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use base64::{
    Engine as _,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Browser, Page};
use crate::{
    claims::claims_file,
    jwt::Issuer,
    support::{TestServer, mock, web},
};

#[derive(Default)]
pub(crate) struct Provider {
    /// What its next ID token says differently.
    changes: Value,
    signs_with_another_key: bool,
    /// It signs with this secret in place of a key, and lists HS256 if the flag is set.
    shared_key: Option<(&'static str, bool)>,
    /// What it answers at its `UserInfo` endpoint, if not just `sub`.
    user_info: Option<(u16, Value)>,
    takes_only_posted_secrets: bool,
    is_away: bool,
    /// The requests that codes were given for.
    codes: HashMap<String, HashMap<String, String>>,
}

async fn start(flags: &[&str]) -> (Arc<Mutex<Provider>>, TestServer) {
    let (provider, url) = provider().await;
    (provider, console(&url, flags).await)
}

async fn console(issuer: &str, flags: &[&str]) -> TestServer {
    let ours = ["--oidc-issuer", issuer, "--oidc-client-id=console", "--oidc-client-secret=hu:sh"];
    TestServer::with_tokens(&json!({}), &[&ours, flags].concat()).await
}

pub(crate) async fn provider() -> (Arc<Mutex<Provider>>, String) {
    let provider = Arc::new(Mutex::new(Provider::default()));
    let (shared, keys) = (provider.clone(), Arc::new([Issuer::new("k"), Issuer::new("k")]));
    let url = mock(move |head, body| {
        let (mut provider, url) = (shared.lock().unwrap(), format!("http://{}", head.headers["host"].to_str().unwrap()));
        let fields = |bytes| url::form_urlencoded::parse(bytes).into_owned().collect::<HashMap<_, _>>();
        match head.uri.path() {
            _ if provider.is_away => (502, "<html>Bad Gateway".into()),
            "/me" => {
                assert_eq!(head.headers["authorization"], "Bearer a");
                let (status, claims) = provider.user_info.clone().unwrap_or((200, json!({ "sub": "lead" })));
                (status, claims.to_string())
            }
            "/authorize" => {
                let (asked, code) = (fields(head.uri.query().unwrap().as_bytes()), uuid::Uuid::new_v4().to_string());
                assert_eq!([&asked["response_type"], &asked["code_challenge_method"]], ["code", "S256"]);
                let back = format!("{}?code={code}&state={}", asked["redirect_uri"], asked["state"]);
                provider.codes.insert(code, asked);
                (302, back)
            }
            "/token" => {
                let form = fields(&body);
                if provider.takes_only_posted_secrets {
                    assert!(form["client_secret"] == "hu:sh" && !head.headers.contains_key("authorization"));
                } else {
                    assert_eq!(head.headers["authorization"], format!("Basic {}", STANDARD.encode("console:hu%3Ash")));
                }
                let challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"]));
                let Some(asked) = provider.codes.remove(&form["code"]).filter(|claims| claims["code_challenge"] == challenge) else {
                    return (400, json!({ "error": "invalid_grant", "error_description": "no such code" }).to_string());
                };
                let now = jsonwebtoken::get_current_timestamp();
                let mut claims = json!({ "iss": url, "aud": "console", "sub": "lead", "iat": now, "exp": now + 300, "nonce": asked["nonce"] });
                claims.as_object_mut().unwrap().extend(provider.changes.as_object().cloned().unwrap_or_default());
                let id_token = match provider.shared_key {
                    Some((secret, _)) => jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(secret.as_bytes()).unwrap()).unwrap(),
                    None => keys[usize::from(provider.signs_with_another_key)].sign(&claims),
                };
                (200, json!({ "access_token": "a", "token_type": "Bearer", "id_token": id_token }).to_string())
            }
            "/keys" if provider.shared_key.is_some() => {
                (200, json!({ "keys": [{ "kty": "oct", "k": URL_SAFE_NO_PAD.encode("published") }] }).to_string())
            }
            "/keys" => (200, keys[0].jwks()),
            _ => {
                let description = json!({
                    "issuer": url, "authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token"),
                    "jwks_uri": format!("{url}/keys"), "response_types_supported": ["code"], "subject_types_supported": ["public"],
                    "id_token_signing_alg_values_supported": ["none", if matches!(provider.shared_key, Some((_, true))) { "HS256" } else { "ES256" }], "userinfo_endpoint": format!("{url}/me"),
                    "token_endpoint_auth_methods_supported": ["client_secret_post", if provider.takes_only_posted_secrets { "none" } else { "client_secret_basic" }],
                });
                (200, description.to_string())
            }
        }
    })
    .await;
    (provider, url)
}

/// Goes to the provider, and gives the URL that it sends the browser back to.
async fn trip(browser: &mut Browser) -> String {
    let away = browser.get("/oidc/start?next=/reviews").await;
    web().get(away.header("location")).send().await.unwrap().headers()["location"]
        .to_str()
        .unwrap()
        .to_owned()
}

async fn sign_in(browser: &mut Browser) -> Page {
    let back = trip(browser).await;
    browser.send(web().get(back)).await
}

#[tokio::test]
async fn a_person_signs_in_with_the_roles_of_the_configured_claim() {
    let (provider, server) = start(&[
        "--oidc-roles-claim=/realm/roles",
        "--oidc-name-claim=email",
        "--oidc-observer-role=audit",
    ])
    .await;
    let mut browser = Browser::new(&server.url(""));
    browser.get("/sign-in").await.says("/console/oidc/start");
    provider.lock().unwrap().changes = json!({ "email": "lead@acme.example", "roles": ["decoy"], "realm": { "roles": ["finance", "audit"] } });
    sign_in(&mut browser).await.says("has not verified the email address");

    provider.lock().unwrap().changes["email_verified"] = true.into();
    assert_eq!(sign_in(&mut browser).await.header("location"), "/console/reviews");
    browser
        .get("/sessions")
        .await
        .says("lead@acme.example")
        .says("finance, audit")
        .lacks("decoy")
        .says("Every stored session, ");
}

#[tokio::test]
async fn an_id_token_that_is_not_for_this_trip_signs_nobody_in() {
    let (provider, server) = start(&[]).await;
    let mut browser = Browser::new(&server.url(""));
    for changes in [
        json!({ "nonce": "n" }),
        json!({ "nonce": null }),
        json!({ "aud": [] }),
        json!({ "sub": null }),
        json!({ "aud": "other" }),
        json!({ "aud": ["console", "other"] }),
        json!({ "aud": ["console", "other"], "azp": "other" }),
        json!({ "iss": "https://other.example" }),
        json!({ "exp": 1 }),
        json!({ "roles": [1] }),
        Value::Null,
    ] {
        *provider.lock().unwrap() = Provider {
            signs_with_another_key: changes.is_null(),
            changes: changes.clone(),
            ..Provider::default()
        };
        assert_eq!(sign_in(&mut browser).await.status, 401, "{changes}");
    }
    *provider.lock().unwrap() = Provider::default();

    // Another browser's answer fails on its state, and its code alone on the verifier.
    let (own, others) = (trip(&mut browser).await, trip(&mut Browser::new(&server.url(""))).await);
    assert_eq!(browser.send(web().get(&others)).await.status, 403);
    let mixed = format!("{}&{}", others.split_once('&').unwrap().0, own.split_once('&').unwrap().1);
    browser.send(web().get(mixed)).await.says("answered invalid_grant: no such code");
    assert!(!browser.is_signed_in().await);

    assert_eq!(browser.send(web().get(own)).await.status, 303);
    assert!(browser.is_signed_in().await);
}

#[tokio::test]
async fn the_habits_of_real_providers_are_taken() {
    let (provider, server) = start(&["--oidc-tenants=acme"]).await;
    let changes = json!({
        "updated_at": "2026-06-23T14:30:00.123Z",
        "aud": ["project", "console"], "azp": "console",
        "roles": { "finance": { "1234": "acme.example" } },
    });
    // All that is needed is in the ID token, so UserInfo is not asked.
    let user_info = Some((500, Value::Null));
    *provider.lock().unwrap() =
        Provider { changes, user_info, takes_only_posted_secrets: true, ..Provider::default() };
    let mut browser = Browser::new(&server.url(""));
    sign_in(&mut browser).await;
    assert_eq!(browser.get("").await.badge(), "lead: finance");
}

#[tokio::test]
async fn claims_that_the_id_token_lacks_come_from_user_info_about_the_same_person() {
    let (provider, url) = provider().await;
    let grants = json!([{ "when": { "groups": "leads" }, "roles": ["support-lead"] }]);
    let file = claims_file(&url, &json!({ "require": { "hd": "acme.example" }, "grants": grants }));
    let server = console(&url, &["--auth-claims-file", file.path().to_str().unwrap()]).await;
    let mut browser = Browser::new(&server.url(""));
    let about = |sub| json!({ "sub": sub, "hd": "acme.example", "groups": ["leads"] });
    for (changes, user_info, status) in [
        (json!({}), (200, about("another")), 503),
        (json!({}), (500, about("lead")), 503),
        (json!({}), (200, json!("nonsense")), 503),
        (json!({ "hd": "gmail.example" }), (200, about("lead")), 401),
        (json!({}), (200, about("lead")), 303),
    ] {
        assert!(!browser.is_signed_in().await);
        *provider.lock().unwrap() =
            Provider { changes, user_info: Some(user_info), ..Provider::default() };
        assert_eq!(sign_in(&mut browser).await.status, status);
    }
    assert_eq!(browser.get("").await.badge(), "lead: support-lead");
}

#[tokio::test]
async fn a_refusal_is_explained_and_an_outage_is_no_refusal() {
    let (provider, server) = start(&[]).await;
    let mut browser = Browser::new(&server.url(""));
    let back = trip(&mut browser).await;
    let description = format!("Not+assigned+%3Cb%3E%1B{}", "x".repeat(400));
    let denied = browser
        .send(web().get(format!("{back}&error=access_denied&error_description={description}")))
        .await;
    denied
        .says("answered access_denied: Not assigned &#60;b&#62;&#60;U+001B&#62;xxx")
        .lacks(&"x".repeat(300));

    provider.lock().unwrap().is_away = true;
    let away = browser.send(web().get(back)).await;
    assert_eq!(away.says("Try again shortly").status, 503);
}

#[tokio::test]
async fn a_closed_user_info_is_done_without_unless_the_name_depends_on_it() {
    let (provider, url) = provider().await;
    let file = claims_file(&url, &json!({ "name_claim": ["email", "sub"] }));
    let (plain, by_email) = (
        console(&url, &[]).await,
        console(&url, &["--auth-claims-file", file.path().to_str().unwrap()]).await,
    );
    provider.lock().unwrap().user_info = Some((403, Value::Null));
    assert_eq!(sign_in(&mut Browser::new(&plain.url(""))).await.status, 303);
    let mut browser = Browser::new(&by_email.url(""));
    assert_eq!(sign_in(&mut browser).await.status, 401);

    let claims = json!({ "sub": "lead", "email": "lead@acme.example", "email_verified": true });
    provider.lock().unwrap().user_info = Some((200, claims));
    sign_in(&mut browser).await;
    assert_eq!(browser.get("").await.badge(), "lead@acme.example: no roles");
}

#[tokio::test]
async fn after_a_sign_out_only_a_new_login_counts() {
    let (provider, server) = start(&[]).await;
    let mut browser = Browser::new(&server.url(""));
    let now = jsonwebtoken::get_current_timestamp();
    provider.lock().unwrap().changes = json!({ "auth_time": now - 60 });
    sign_in(&mut browser).await;
    let token = browser.get("").await.form_token();
    browser.send(browser.form("/sign-out", &[("csrf", &token)])).await;

    // It holds in a browser that has lost its cookies too. The first provider ignores the demand.
    for (auth_time, status) in [(now - 60, 401), (now + 60, 303)] {
        let mut browser = Browser::new(&server.url(""));
        let again = sign_in(&mut browser).await;
        assert!(again.header("location").contains("prompt=login") && !browser.is_signed_in().await);
        provider.lock().unwrap().changes = json!({ "auth_time": auth_time });
        let back = web().get(again.header("location")).send().await.unwrap();
        assert_eq!(
            browser.send(web().get(back.headers()["location"].to_str().unwrap())).await.status,
            status
        );
    }
}

#[tokio::test]
async fn a_shared_key_is_the_clients_secret_and_only_if_the_provider_lists_it() {
    for (secret, is_listed, status) in
        [("hu:sh", true, 303), ("hu:sh", false, 401), ("published", true, 401)]
    {
        let (provider, server) = start(&[]).await;
        provider.lock().unwrap().shared_key = Some((secret, is_listed));
        let page = sign_in(&mut Browser::new(&server.url(""))).await;
        assert_eq!(page.status, status, "{secret}");
    }
}
