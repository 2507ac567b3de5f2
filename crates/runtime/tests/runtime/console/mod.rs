//! The console over plain HTTP. What only a browser can show is in `interop/browser`.

pub(crate) mod oidc;
mod pages;
mod signing_in;

use std::collections::BTreeMap;

use http::HeaderMap;

use crate::support::web;

/// Keeps cookies, and follows no redirect.
#[derive(Clone)]
pub(crate) struct Browser {
    pub(crate) root: String,
    pub(crate) cookies: BTreeMap<String, String>,
}

pub(crate) struct Page {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Browser {
    pub(crate) fn new(base_url: &str) -> Self {
        Self { root: format!("{base_url}/console"), cookies: BTreeMap::new() }
    }

    pub(crate) async fn signed_in(base_url: &str, token: &str) -> Self {
        let mut browser = Self::new(base_url);
        assert_eq!(browser.submit("/sign-in", &[("token", token)]).await.status, 303);
        browser
    }

    pub(crate) async fn get(&mut self, path: &str) -> Page {
        self.send(web().get(format!("{}{path}", self.root))).await
    }

    /// Opens a page, and posts these fields back to it with the page's form token.
    pub(crate) async fn submit(&mut self, path: &str, fields: &[(&str, &str)]) -> Page {
        let token = self.get(path).await.form_token();
        self.send(self.form(path, &[fields, &[("csrf", &token)]].concat())).await
    }

    pub(crate) fn form(&self, path: &str, fields: &[(&str, &str)]) -> reqwest::RequestBuilder {
        let body =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        web()
            .post(format!("{}{path}", self.root))
            .header("content-type", "application/x-www-form-urlencoded")
            .body(body)
    }

    pub(crate) async fn send(&mut self, request: reqwest::RequestBuilder) -> Page {
        let cookies: Vec<_> =
            self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let response = request.header("cookie", cookies.join("; ")).send().await.unwrap();
        for line in response.headers().get_all("set-cookie") {
            let cookie = cookie::Cookie::parse(line.to_str().unwrap()).unwrap();
            self.cookies.insert(cookie.name().into(), cookie.value().into());
        }
        Page {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await.unwrap(),
        }
    }

    pub(crate) async fn is_signed_in(&mut self) -> bool {
        self.get("").await.status == 200
    }
}

impl Page {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub(crate) fn form_token(&self) -> String {
        self.after(r#"name="csrf" value=""#).remove(0)
    }

    /// Who is signed in, and their roles.
    pub(crate) fn badge(&self) -> String {
        let badge = self.text.split("<span><bdi>").nth(1).unwrap().split("</small>").next();
        badge.unwrap().replace("</bdi><small>", ": ")
    }

    /// What follows each `prefix`, up to the end of its attribute.
    pub(crate) fn after(&self, prefix: &str) -> Vec<String> {
        self.text
            .split(prefix)
            .skip(1)
            .map(|rest| rest.split('"').next().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub(crate) fn says(&self, words: &str) -> &Self {
        assert!(self.text.contains(words), "no {words:?} in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub(crate) fn lacks(&self, words: &str) -> &Self {
        assert!(!self.text.contains(words), "{words:?} in:\n{}", self.text);
        self
    }
}
