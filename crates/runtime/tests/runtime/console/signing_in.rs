use macp_conformance::ServerProcess;
use serde_json::json;

use super::Browser;
use crate::{
    jwt::Issuer,
    support::{TestServer, macp, serve, until, web},
};

#[tokio::test]
async fn the_cookie_opens_the_console_and_nothing_else() {
    let server = TestServer::with_tokens(&json!({ "lead": {} }), &[]).await;
    let mut browser = Browser::new(&server.url(""));
    assert_eq!(
        browser.get("/sessions?state=open").await.header("location"),
        "/console/sign-in?next=%2Fsessions%3Fstate%3Dopen"
    );
    let refused = browser.submit("/sign-in", &[("token", "guess")]).await;
    assert_eq!(refused.says("the token is not known").lacks("guess").status, 401);

    let welcome =
        browser.submit("/sign-in", &[("token", " lead "), ("next", "/sessions?state=open")]).await;
    assert_eq!(welcome.header("location"), "/console/sessions?state=open");
    assert!(
        welcome
            .header("set-cookie")
            .ends_with("; HttpOnly; SameSite=Lax; Path=/console; Max-Age=28800")
    );
    let policy = browser.get("").await.header("content-security-policy").to_owned();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");

    let cookie = browser.cookies["macp_sign_in"].clone();
    let apis = || {
        [
            web().get(server.url("/gate/v1/decisions")),
            web()
                .post(server.url("/macp/v1/ListSessions"))
                .header("content-type", "application/json")
                .body("{}"),
        ]
    };
    for request in apis().into_iter().chain(apis().map(|request| request.bearer_auth(&cookie))) {
        assert_eq!(browser.send(request).await.status, 401);
    }

    let (mut thief, token) = (browser.clone(), browser.get("").await.form_token());
    assert_eq!(browser.send(browser.form("/sign-out", &[("csrf", &token)])).await.status, 303);
    assert!(!thief.is_signed_in().await);
}

#[tokio::test]
async fn a_form_from_elsewhere_is_refused() {
    let server = TestServer::with_tokens(&json!({ "lead": {}, "other": {} }), &[]).await;
    let mut browser = Browser::signed_in(&server.url(""), "lead").await;
    let own = browser.get("").await.form_token();
    let others = Browser::signed_in(&server.url(""), "other").await.get("").await.form_token();
    for forged in [
        browser.form("/sign-out", &[]),
        browser.form("/sign-out", &[("csrf", &others)]),
        browser.form("/sign-out", &[("csrf", &own)]).header("sec-fetch-site", "same-site"),
        browser.form("/sign-in", &[("token", "other")]),
    ] {
        assert_eq!(browser.send(forged).await.status, 403);
    }
    browser.get(&format!("/sign-out?csrf={own}")).await;
    browser.get("").await.says("<bdi>lead</bdi>");
}

#[tokio::test]
async fn signing_in_leads_only_into_the_console() {
    let server = TestServer::start(&["--http-public-url=https://macp.example/behind"]).await;
    let mut browser = Browser::new(&server.url("/behind"));
    for next in [
        "https://evil.example",
        "//evil.example",
        "/../../evil",
        "/%2e%2e/evil",
        "\\evil",
        "/a\r\nset-cookie: x",
        "@evil",
    ] {
        let welcome = browser.submit("/sign-in", &[("token", "anyone"), ("next", next)]).await;
        assert_eq!(welcome.header("location"), "/behind/console", "{next}");
        assert!(welcome.header("set-cookie").contains("; Secure; Path=/behind/console;"));
    }
    browser.get("").await.says("/behind/console/assets/console.css");
}

#[tokio::test]
async fn a_sign_in_outlives_a_restart_but_not_its_token() {
    let folder = tempfile::tempdir().unwrap();
    let start = |file: Option<&str>| {
        let mut command = serve(&folder.path().join("data"));
        ServerProcess::start(
            command.envs(file.map(|name| ("MACP_AUTH_TOKENS_FILE", folder.path().join(name)))),
        )
        .unwrap()
    };
    let mut in_dev = Browser::signed_in(&start(None).http_url(), "lead").await;
    let token = macp(folder.path(), "token add lead --file tokens.json", &[]).stdout;
    let mut browser = Browser::signed_in(&start(Some("tokens.json")).http_url(), &token).await;

    let server = start(Some("tokens.json"));
    for signed_out in [&mut browser, &mut in_dev] {
        signed_out.root = Browser::new(&server.http_url()).root;
    }
    assert_eq!((browser.is_signed_in().await, in_dev.is_signed_in().await), (true, false));
    assert_eq!(macp(folder.path(), "token revoke lead --file tokens.json", &[]).code, 0);
    until(async || !browser.is_signed_in().await).await;
}

#[tokio::test]
async fn a_sign_in_ends_with_its_time_its_jwt_or_too_many_others() {
    let issuer = Issuer::new("k");
    let server = TestServer::start(&["--auth-issuer=i", "--auth-jwks-json", &issuer.jwks()]).await;
    // With the leeway for clocks, it has five seconds left.
    let claims = json!({ "iss": "i", "aud": "macp-runtime", "sub": "lead", "exp": jsonwebtoken::get_current_timestamp() - 55 });
    let mut by_jwt = Browser::signed_in(&server.url(""), &issuer.sign(&claims)).await;
    let brief = TestServer::start(&["--console-sign-in-secs=1"]).await;
    let mut by_time = Browser::signed_in(&brief.url(""), "lead").await;
    until(async || !by_jwt.is_signed_in().await && !by_time.is_signed_in().await).await;

    let server = TestServer::start(&[]).await;
    let mut first = Browser::signed_in(&server.url(""), "lead").await;
    for _ in 0..16 {
        assert!(first.is_signed_in().await);
        Browser::signed_in(&server.url(""), "lead").await;
    }
    assert!(!first.is_signed_in().await);
}
