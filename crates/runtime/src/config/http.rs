use std::{fmt, net::SocketAddr, num::NonZeroU32, str::FromStr};

use url::Url;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "HTTP")]
#[non_exhaustive]
pub struct HttpSettings {
    /// Where HTTP listens [default: nowhere, or 127.0.0.1:8080 with --dev]
    #[arg(long, env = "MACP_HTTP_BIND_ADDR", value_name = "IP:PORT")]
    pub http_bind_addr: Option<SocketAddr>,

    /// The base URL under which clients reach it
    #[arg(long, env = "MACP_HTTP_PUBLIC_URL", value_name = "URL")]
    pub http_public_url: Option<BaseUrl>,

    /// The origins whose pages may call it
    #[arg(long, env = "MACP_HTTP_CORS_ORIGINS", value_name = "LIST", value_delimiter = ',', value_parser = origin)]
    pub http_cors_origins: Vec<String>,

    /// The largest request body [default and least: 4/3 of the payload limit, and 64 KiB]
    #[arg(long, env = "MACP_HTTP_MAX_BODY_BYTES", value_name = "BYTES")]
    pub http_max_body_bytes: Option<usize>,

    /// How many connections it serves at once. Further ones wait. Streams and waits may take three quarters of them, and one sender's half
    #[arg(long, env = "MACP_HTTP_MAX_CONNECTIONS", value_name = "N", default_value = "1024")]
    pub http_max_connections: NonZeroU32,
}

impl HttpSettings {
    /// The public URL's path, without a final slash.
    pub(crate) fn prefix(&self) -> &str {
        self.http_public_url.as_ref().map_or("", |url| url.0.path().trim_end_matches('/'))
    }
}

/// An http or https URL that paths can be appended to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseUrl(Url);

impl BaseUrl {
    pub(crate) fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }
}

impl FromStr for BaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).map_err(|error| error.to_string())?;
        let extras =
            url.query().is_some() || url.fragment().is_some() || url.authority().contains('@');
        if !matches!(url.scheme(), "http" | "https") || extras || text.ends_with('/') {
            return Err(
                "it must be an http or https URL with no user, query, fragment or final slash"
                    .into(),
            );
        }
        Ok(Self(url))
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

/// An origin in the form in which origins are compared: lowercase, and without a default port.
pub(crate) fn origin(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let url = Url::parse(text).ok().filter(|url| {
        url.has_host() && !text.contains(['*', '@', '?', '#']) && text.matches('/').count() == 2
    });
    let url = url.ok_or("each origin must be scheme://host[:port], with no `*` and no path")?;
    Ok(format!("{}://{}", url.scheme(), url.authority().to_lowercase()))
}
