//! The variables that tell a sandbox's programs of the proxy, and of the roots to trust.

use crate::wire::RunId;

/// Most of these replace the client's own roots, which is why the bundle holds the machine's too.
pub const TRUST: [&str; 15] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "HTTPLIB2_CA_CERTS",
    "PERL_LWP_SSL_CA_FILE",
];

pub fn for_proxy(url: &str, no_proxy: &str, run: &RunId) -> Vec<(String, String)> {
    let proxy = [("http_proxy", url), ("https_proxy", url), ("all_proxy", url), ("no_proxy", no_proxy)];
    let both_cases =
        proxy.into_iter().flat_map(|(name, value)| [(name.to_owned(), value), (name.to_uppercase(), value)]);
    let fixed = [("NODE_USE_ENV_PROXY".to_owned(), "1"), ("OUTGATE_RUN".to_owned(), run.as_str())];
    both_cases.chain(fixed).map(|(name, value)| (name, value.to_owned())).collect()
}
