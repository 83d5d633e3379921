//! Behind a parent proxy.
//!
//! DNS puts every name at [`FAR`], where nothing listens, and the mock parent takes every target to mean
//! 127.0.0.1. So an origin that answers was reached through the parent.

mod failures;
mod mock;
mod settings;
mod traffic;

use self::mock::Parent;
use crate::fixtures::*;

const FAR: &str = "127.0.0.9";
const PASSWORD: &str = "canary-5d1e:p@ss";
const LOGIN: &str = "user: svc, password: {file: login}";

/// `OK` and `OK2` are open on the origin's port. `keys` go under `parent`, and `more` in the environment.
fn behind_policy(url: &str, keys: &str, origin: &Origin, more: &str) -> String {
    let exceptions = [OK, OK2].map(|host| exception(host, origin).replace("127.0.0.1/32", "127.0.0.0/8"));
    let exceptions = exceptions.join(", ");
    format!(
        "parent: {{url: '{url}', {keys}}}\nenvironments:\n  default: {{exceptions: [{exceptions}], {more}}}\n"
    )
}

fn far_setup(policy: &str) -> Setup {
    let dns = Dns::start();
    dns.set("*.example.test", &[FAR]);
    Proxy::with(policy).dns(&dns.into()).file("login", format!("\u{feff}{PASSWORD}\r\n"))
}

#[track_caller]
fn behind(parent: &Parent, keys: &str, origin: &Origin) -> Proxy {
    far_setup(&behind_policy(&parent.url(), keys, origin, "")).start()
}

fn login() -> String {
    basic(&format!("svc:{PASSWORD}"))
}

#[track_caller]
fn await_warning(proxy: &Proxy, text: &str) {
    wait_until(&format!("a warning with {text:?}"), || proxy.stderr().contains(text));
}

#[track_caller]
fn assert_no_password(text: &str) {
    assert!(!text.contains("canary-5d1e") && !text.contains(&login()["Basic ".len()..]), "{text}");
}
