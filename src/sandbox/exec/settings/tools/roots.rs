//! The variables by which several tools are told to trust a mirror's certificate.

use crate::sandbox::exec::settings::carrier::Carrier;
use crate::sandbox::exec::settings::rules::Rules;

const VARIABLES: &str = "NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO";

pub fn carry(carrier: &mut Carrier<'_>) {
    carrier.named_variables(&Rules { roots: VARIABLES, ..Rules::NONE }, VARIABLES);
}
