//! The variables that tell a sandbox's programs of the proxy.

use crate::wire::RunId;

pub fn for_proxy(url: &str, no_proxy: &str, run: &RunId) -> Vec<(String, String)> {
    let proxy = [("http_proxy", url), ("https_proxy", url), ("all_proxy", url), ("no_proxy", no_proxy)];
    let both_cases =
        proxy.into_iter().flat_map(|(name, value)| [(name.to_owned(), value), (name.to_uppercase(), value)]);
    let fixed = [("NODE_USE_ENV_PROXY".to_owned(), "1"), ("OUTGATE_RUN".to_owned(), run.as_str())];
    both_cases.chain(fixed).map(|(name, value)| (name, value.to_owned())).collect()
}
