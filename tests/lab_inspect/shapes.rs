//! The shapes of `strict`, set against the official SDKs' types. After an update of an SDK, this shows what is new.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use outgate::policy::inspect::{FEATURES, Provider};

use crate::support::*;

/// Hosted tools that have no feature, and items that only they make. `type:NAME` opens one.
const LEFT_UNKNOWN: [&str; 3] = ["[wait_", "[clock", "video"];
/// These only tell what a reply has cited or a client's own tool has done, so nothing is fetched for them.
const ONLY_TOLD: [&str; 3] = [".citations[", "[output_text].annotations[", "[browser_state]"];

#[test]
#[ignore = "lab"]
fn every_field_of_the_sdks_is_known_and_each_that_points_elsewhere_needs_a_feature() {
    let python = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("lab-python/bin/python");
    let bodies =
        log::parse(&Command::new(python).args(["-c", include_str!("sdk_bodies.py")]).run().success().stdout);
    let everything = FEATURES.map(|(name, _)| name.to_owned());
    let (mut unknown, mut unguarded, mut guarded) = (BTreeSet::new(), BTreeSet::new(), 0);
    for each in &bodies {
        let (route, path) = (each["route"].as_str().unwrap(), each["path"].as_str().unwrap());
        let provider = if route.starts_with("/v1/messages") { Provider::Anthropic } else { Provider::OpenAi };
        let passes =
            |features| provider.body_at(route, features).check(each["body"].to_string().as_bytes()).is_ok();
        let has = |parts: &[&str]| parts.iter().any(|part| path.contains(part));

        if !passes(&everything) && !has(&LEFT_UNKNOWN) {
            unknown.insert(path);
        }
        let is_pointer = ["url", "file_id", "file_ids", "container_id", "vector_store_ids"]
            .iter()
            .any(|end| path.ends_with(end));
        // The SDK's `image_url` is an object in chat, and an empty one points nowhere.
        if is_pointer && !has(&ONLY_TOLD) && !each["body"].to_string().contains(r#""image_url":{}"#) {
            guarded += 1;
            unguarded.extend(passes(&[]).then_some(path));
        }
    }
    println!("{} bodies, of which {guarded} point elsewhere", bodies.len());
    assert!(
        unknown.is_empty() && unguarded.is_empty() && guarded > 100,
        "unknown: {unknown:#?}\nunguarded: {unguarded:#?}"
    );
}
