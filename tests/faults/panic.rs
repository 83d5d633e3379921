//! A panic in one connection. Only debug builds can be made to.

use std::io::Write;

use crate::site::{Site, assert_log_is_whole};
use crate::support::*;

#[test]
fn a_panic_ends_only_its_connection_with_a_close_record() {
    const PANICS: usize = 5;
    let (site, doomed) = (Site::new(), Origin::echo());
    // More panics than slots, so a slot that a panic kept would show.
    let setup = site.proxy_with(&[&doomed], "", "limits: {connections: 4}");
    let mut proxy = setup.env("OUTGATE_DEBUG_PANIC_PORT", doomed.port().to_string()).start();
    let mut bystander = site.tunnel(&proxy);

    for count in 1..=PANICS {
        let mut tunnel = proxy.tunnel(&doomed.authority("doomed.example.test"));
        tunnel.write_all(&Hello::new("doomed.example.test").bytes()).unwrap();
        tunnel.assert_closed();
        proxy.await_records(count, json!({"event": "close", "reason": "INTERNAL_ERROR"}));
        bystander.assert_echoes("still here");
    }
    doomed.finished(PANICS);
    site.assert_served(&proxy);
    drop(bystander);
    assert_log_is_whole(&mut proxy);
}
