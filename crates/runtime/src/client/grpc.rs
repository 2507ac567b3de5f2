use anyhow::Context;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::uri::PathAndQuery;
use tonic::{
    Request, Status,
    client::Grpc,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use super::{ClientError, Replies, Rpc, transport};
use crate::rpc::{Protobuf, SERVICE, refusal_of};

pub(super) async fn connect(url: &str, authority_pem: Option<&str>) -> anyhow::Result<Channel> {
    let mut endpoint = Endpoint::from_shared(url.to_owned())?;
    if endpoint.uri().scheme_str() == Some("https") {
        endpoint = endpoint.tls_config(match authority_pem {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        })?;
    }
    endpoint.connect().await.with_context(|| format!("cannot connect to {url}"))
}

pub(super) async fn call<R: Rpc>(
    channel: &Channel,
    token: Option<&str>,
    request: R,
) -> Result<R::Reply, ClientError> {
    let (mut grpc, path) = ready::<R>(channel).await?;
    let reply = grpc.unary(authorized(token, request)?, path, Protobuf::default()).await;
    Ok(reply.map_err(error)?.into_inner())
}

pub(super) async fn converse<R: Rpc>(
    channel: &Channel,
    token: Option<&str>,
    requests: impl Stream<Item = R> + Send + 'static,
) -> Result<Replies<R::Reply>, ClientError> {
    let (mut grpc, path) = ready::<R>(channel).await?;
    let replies =
        grpc.streaming(authorized(token, requests.boxed())?, path, Protobuf::default()).await;
    Ok(replies.map_err(error)?.into_inner().map_err(error).boxed())
}

async fn ready<R: Rpc>(channel: &Channel) -> Result<(Grpc<Channel>, PathAndQuery), ClientError> {
    let mut grpc = Grpc::new(channel.clone());
    grpc.ready().await.map_err(transport)?;
    Ok((grpc, format!("/{SERVICE}/{}", R::METHOD).try_into().map_err(transport)?))
}

fn authorized<T>(token: Option<&str>, message: T) -> Result<Request<T>, ClientError> {
    let mut request = Request::new(message);
    if let Some(token) = token {
        request
            .metadata_mut()
            .insert("authorization", format!("Bearer {token}").try_into().map_err(transport)?);
    }
    Ok(request)
}

fn error(status: Status) -> ClientError {
    refusal_of(&status).map_or_else(|| transport(status), ClientError::Refused)
}
