use std::sync::Arc;

use anyhow::{Context, anyhow};
use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use http::header::CONTENT_TYPE;
use macp_modes::Modes;
use macp_types::{
    canonical::Codec,
    wire::{StreamSessionResponse, stream_session_response::Response},
};

use super::{ClientError, Foreign, Replies, Rpc, transport};
use crate::web_client;

#[derive(Clone)]
pub(super) struct Http {
    pub(super) client: reqwest::Client,
    pub(super) base_url: Arc<str>,
    modes: Arc<Modes>,
}

impl Http {
    pub(super) fn new(
        base_url: &str,
        authority_pem: Option<&str>,
        modes: Modes,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            client: connect(&base_url.parse()?, authority_pem)?,
            base_url: base_url.trim_end_matches('/').into(),
            modes: Arc::new(modes),
        })
    }

    pub(super) async fn call<R: Rpc>(
        &self,
        token: Option<&str>,
        request: &R,
    ) -> Result<R::Reply, ClientError> {
        let response = self.post(token, request).await?;
        let (status, body) = (response.status(), response.text().await.map_err(transport)?);
        Codec::new(&*self.modes).parse(&body).context(Foreign(status)).map_err(transport)
    }

    pub(super) async fn watch<R: Rpc>(
        &self,
        token: Option<&str>,
        request: &R,
    ) -> Result<Replies<R::Reply>, ClientError> {
        let (events, modes) =
            (self.post(token, request).await?.bytes_stream().eventsource(), self.modes.clone());
        let replies = events.map(move |event| match event.map_err(transport)? {
            event if event.event == "error" => {
                Err(refusal(&event.data).unwrap_or_else(|| transport(anyhow!("the stream failed"))))
            }
            event => Codec::new(&*modes).parse(&event.data).map_err(transport),
        });
        Ok(replies.boxed())
    }

    async fn post<R: Rpc>(
        &self,
        token: Option<&str>,
        request: &R,
    ) -> Result<reqwest::Response, ClientError> {
        let body = Codec::new(&*self.modes).render(request).to_string();
        let mut request = self.client.post(format!("{}/macp/v1/{}", self.base_url, R::METHOD));
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        let response = request
            .header(CONTENT_TYPE, "application/json")
            .body(body)
            .send()
            .await
            .map_err(transport)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.text().await.map_err(transport)?;
        Err(refusal(&body).unwrap_or_else(|| transport(Foreign(status))))
    }
}

pub(super) fn connect(
    url: &url::Url,
    authority_pem: Option<&str>,
) -> anyhow::Result<reqwest::Client> {
    let mut builder = web_client::builder(url);
    if let Some(pem) = authority_pem {
        builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem.as_bytes())?);
    }
    Ok(builder.build()?)
}

/// An error's body has the shape of a stream's inline error.
fn refusal(body: &str) -> Option<ClientError> {
    match Codec::new(&()).parse::<StreamSessionResponse>(body).ok()?.response? {
        Response::Error(error) => Some(ClientError::Refused(error.into())),
        Response::Envelope(_) => None,
    }
}
