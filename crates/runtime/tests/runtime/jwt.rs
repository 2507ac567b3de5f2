//! JWTs, against a JWKS endpoint on loopback.

use std::sync::{Arc, Mutex};

use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp, jwk::Jwk};
use macp_conformance::{ServerProcess, Target, sample::DecisionSession};
use macp_types::{
    ErrorCode,
    wire::{Envelope, ListPoliciesRequest},
};
use serde_json::{Value, json};

use crate::support::{TestServer, mock, refusal, serve, until, web};

pub(crate) const ISSUER: &str = "https://issuer.example";

pub(crate) struct Issuer {
    id: &'static str,
    key: EncodingKey,
}

impl Issuer {
    pub(crate) fn new(id: &'static str) -> Self {
        // PKCS#8 for P-256, up to the 32 bytes of the secret.
        let prefix = "3041020100301306072a8648ce3d020106082a8648ce3d030107042730250201010420";
        let secret = [uuid::Uuid::new_v4(), uuid::Uuid::new_v4()]
            .map(|bytes| bytes.into_bytes().map(|byte| byte / 2));
        Self {
            id,
            key: EncodingKey::from_ec_der(
                &[hex::decode(prefix).unwrap(), secret.concat()].concat(),
            ),
        }
    }

    pub(crate) fn jwks(&self) -> String {
        let mut jwk = Jwk::from_encoding_key(&self.key, Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(self.id.into());
        json!({"keys": [{"kty": "future"}, jwk]}).to_string()
    }

    pub(crate) fn sign(&self, claims: &Value) -> String {
        self.sign_as("JWT", claims)
    }

    fn sign_as(&self, kind: &str, claims: &Value) -> String {
        let mut header = Header::new(Algorithm::ES256);
        header.typ = Some(kind.into());
        header.kid = Some(self.id.into());
        jsonwebtoken::encode(&header, claims, &self.key).unwrap()
    }
}

/// Valid claims, but for `changes`, in which null removes one.
pub(crate) fn claims(changes: &Value) -> Value {
    let mut claims = json!({"iss": ISSUER, "aud": "macp-runtime", "sub": "agent://lead", "exp": get_current_timestamp() + 600});
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    claims
}

#[tokio::test]
async fn every_claim_is_required_or_checked() {
    let issuer = Issuer::new("k1");
    let server =
        TestServer::start(&["--auth-issuer", ISSUER, "--auth-jwks-json", &issuer.jwks()]).await;
    let call = async |token: String| server.http.call(&token, ListPoliciesRequest::default()).await;
    let now = get_current_timestamp();
    for fine in [
        json!({}),
        json!({"aud": ["other", "macp-runtime"], "nbf": now + 20}),
        json!({"exp": now - 5}),
    ] {
        call(issuer.sign(&claims(&fine))).await.unwrap();
    }
    let secret = EncodingKey::from_secret(issuer.jwks().as_bytes()).unwrap();
    let forged = [
        (Issuer::new("k1").sign(&claims(&json!({}))), "not signed by a trusted key"),
        (
            jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims(&json!({})), &secret)
                .unwrap(),
            "HS256 is not among",
        ),
        ("eyJhbGciOiJub25lIn0.e30.".into(), "is not a JWT"),
        ("a.b.c".into(), "is not a JWT"),
    ];
    let wrong = [
        (json!({"iss": null}), "`iss` is missing"),
        (json!({"aud": null}), "`aud` is missing"),
        (json!({"exp": null}), "`exp` is missing"),
        (json!({"sub": " "}), "is blank"),
        (json!({"macp_scopes": {"act_for": "owner"}}), "did you mean `acts_for`"),
        (json!({"iss": "https://other.example"}), "`iss` is not"),
        (json!({"aud": "other"}), "`aud` is not"),
        (json!({"exp": now - 120}), "has expired"),
        (json!({"nbf": now + 300}), "not valid yet"),
        (json!({"nbf": "soon"}), "`nbf` is missing or malformed"),
        (json!({"macp_scopes": {"is_observer": "no"}}), "`macp_scopes.is_observer` is malformed"),
    ];
    for (token, cause) in wrong
        .map(|(changes, cause)| (issuer.sign(&claims(&changes)), cause))
        .into_iter()
        .chain(forged)
    {
        let refusal = refusal(call(token).await);
        assert!(
            refusal.code == ErrorCode::Unauthenticated && refusal.message.contains(cause),
            "{cause}: {refusal}"
        );
    }

    for (scopes, allowed) in [(json!({}), true), (json!({"allowed_modes": []}), false)] {
        let start = Envelope { sender: String::new(), ..DecisionSession::random().start() };
        let ack =
            server.grpc.send(&issuer.sign(&claims(&json!({"macp_scopes": scopes}))), start).await;
        assert_eq!(ack.unwrap().ok, allowed);
    }
}

#[tokio::test]
async fn keys_rotate_and_outlast_an_outage() {
    let (old, new) = (Issuer::new("old"), Issuer::new("new"));
    let (published, fetches) = (Arc::new(Mutex::new(old.jwks())), Arc::new(Mutex::new(0)));
    let state = (published.clone(), fetches.clone());
    let url = mock(move |_, _| {
        *state.1.lock().unwrap() += 1;
        (200, state.0.lock().unwrap().clone())
    })
    .await;
    let server = TestServer::start(&[
        "--auth-issuer",
        ISSUER,
        "--auth-jwks-url",
        &url,
        "--auth-jwks-ttl-secs=1",
    ])
    .await;
    let [old_token, new_token] = [&old, &new].map(|issuer| issuer.sign(&claims(&json!({}))));
    let admits =
        async |token: &str| server.grpc.call(token, ListPoliciesRequest::default()).await.is_ok();
    assert!(admits(&old_token).await && !admits(&new_token).await);

    *published.lock().unwrap() = new.jwks();
    until(async || admits(&new_token).await).await;
    assert!(
        !admits(&old_token).await,
        "a withdrawn key no longer vouches for a token that it once did"
    );

    *published.lock().unwrap() = "down for maintenance".into();
    let before = *fetches.lock().unwrap();
    until(async || {
        assert!(admits(&new_token).await);
        *fetches.lock().unwrap() > before
    })
    .await;
    assert!(admits(&new_token).await);
    let newest = Issuer::new("newest").sign(&claims(&json!({})));
    let unknown = refusal(server.grpc.call(&newest, ListPoliciesRequest::default()).await);
    assert_eq!(unknown.code, ErrorCode::InternalError, "it may be a key that is yet to be fetched");
}

#[tokio::test]
async fn without_the_keys_callers_are_told_to_retry_and_the_log_says_why() {
    let (url, data) = (mock(|_, _| (502, String::new())).await, tempfile::tempdir().unwrap());
    let servers = data.path().join("servers.json");
    let file = json!({ "tenant": "acme", "mcpServers": { "tools": { "url": url } } });
    std::fs::write(&servers, file.to_string()).unwrap();
    let mut command = serve(data.path());
    command
        .envs([("MACP_AUTH_ISSUER", ISSUER), ("MACP_AUTH_JWKS_URL", &url)])
        .env("MACP_MCP_FILE", servers);
    let server = ServerProcess::start(&mut command).unwrap();
    let token = Issuer::new("k1").sign(&claims(&json!({})));
    for (path, status, words) in [
        ("/gate/v1/decisions", 503, "unavailable"),
        ("/mcp/tools", 503, "cannot be fetched"),
        ("/macp/v1/ListPolicies", 500, "INTERNAL_ERROR"),
    ] {
        let request =
            web().post(server.http_url() + path).header("content-type", "application/json");
        let response = request.bearer_auth(&token).body("{}").send().await.unwrap();
        assert_eq!(response.status(), status, "{path}");
        assert!(response.text().await.unwrap().contains(words), "{path}");
    }
    until(async || server.log().contains("MACP_AUTH_JWKS_URL cannot be fetched: it answered 502"))
        .await;
}

#[tokio::test]
async fn a_setting_tells_access_tokens_from_id_tokens() {
    let issuer = Issuer::new("k1");
    let flags =
        ["--auth-issuer", ISSUER, "--auth-jwks-json", &issuer.jwks(), "--auth-require-at-jwt"];
    let server = TestServer::start(&flags).await;
    for (kind, is_access) in [("at+jwt", true), ("application/AT+JWT", true), ("JWT", false)] {
        let token = issuer.sign_as(kind, &claims(&json!({})));
        assert_eq!(
            server.grpc.call(&token, ListPoliciesRequest::default()).await.is_ok(),
            is_access
        );
    }
}

#[tokio::test]
async fn a_jwt_with_many_groups_fits_either_transport() {
    let issuer = Issuer::new("k1");
    let server =
        TestServer::start(&["--auth-issuer", ISSUER, "--auth-jwks-json", &issuer.jwks()]).await;
    let token = issuer.sign(&claims(&json!({ "groups": vec!["g".repeat(36); 800] })));
    assert!(token.len() > 40_000);
    for remote in server.both() {
        remote.call(&token, ListPoliciesRequest::default()).await.unwrap();
    }
}

#[test]
fn an_rsa_key_under_2048_bits_is_left_out() {
    use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
    let data = tempfile::tempdir().unwrap();
    let start = |leading: &[u8]| {
        let modulus = URL_SAFE_NO_PAD.encode([leading, &[0xff; 255]].concat());
        let jwks = json!({ "keys": [{ "kty": "RSA", "kid": "old", "e": "AQAB", "n": modulus }] });
        let variables = [("MACP_AUTH_ISSUER", ISSUER), ("MACP_AUTH_JWKS_JSON", &jwks.to_string())];
        ServerProcess::start(serve(data.path()).envs(variables))
    };
    let error = start(&[0, 0x7f]).err().unwrap().to_string();
    assert!(error.contains("`old` has 2047 bits") && error.contains("none of its keys"), "{error}");
    start(&[0x80]).unwrap();
}

#[tokio::test]
async fn a_stream_ends_when_its_jwt_expires() {
    let issuer = Issuer::new("k1");
    let server =
        TestServer::start(&["--auth-issuer", ISSUER, "--auth-jwks-json", &issuer.jwks()]).await;
    // The second is admitted only by the leeway for clocks, and ends with that.
    for seconds in [3, -56] {
        let token = issuer
            .sign(&claims(&json!({ "exp": get_current_timestamp().cast_signed() + seconds })));
        let watch =
            server.grpc.0.with_token(&token).watch(macp_types::wire::WatchSessionsRequest {}).await;
        let ended =
            crate::support::eventually(futures_util::StreamExt::next(&mut watch.unwrap())).await;
        assert_eq!(refusal(ended.unwrap()).message, "the JWT has expired");
    }
}
