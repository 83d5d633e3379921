//! How a command inside a sandbox finds its proxy.

use super::output::Failure;
use crate::sandbox::proxy_client::ProxyUrl;

const VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"];

#[derive(clap::Args)]
pub struct ProxyArgs {
    /// The proxy [default: $https_proxy or $http_proxy, in either case]
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
}

impl ProxyArgs {
    /// It is parsed here and not by clap, whose error would repeat the URL and the token in it.
    pub fn url(self) -> Result<ProxyUrl, Failure> {
        let from_variables =
            || VARIABLES.iter().filter_map(|name| std::env::var(name).ok()).find(|url| !url.is_empty());
        let url = self.proxy.or_else(from_variables);
        url.ok_or_else(|| Failure::usage("no proxy is known: give --proxy URL, or set https_proxy"))?
            .parse()
            .map_err(Failure::usage)
    }
}
