//! A poisoned release that is two hours old, as those of axios, LiteLLM and `arrayref` were.
//!
//! Each registry has `lab-victim` 1.0.0, which is years old, and 1.0.1, which holds the marker.

use std::fs;
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::lab::Lab;
use crate::support::lab::mirror::{self, Mirror};
use crate::support::*;
use crate::{MARKER, PRESET, with_mirror};

const HARMLESS: &str = "harmless";

struct Release {
    version: &'static str,
    time: String,
    content: &'static str,
}

#[test]
#[ignore = "lab"]
fn npm_gets_no_release_that_is_hours_old() {
    with_mirror(&["tar"], |lab, mirror| {
        let mut document = json!({"name": "lab-victim", "dist-tags": {"latest": "1.0.1"}});
        let mut times = json!({});
        for Release { version, time, content } in releases() {
            let mut manifest = json!({"name": "lab-victim", "version": version});
            let files = [("package/package.json", &*manifest.to_string()), ("package/index.js", content)];
            let tarball = pack(lab, "tar -czf ../archive *", &files);
            let path = format!("lab-victim/-/lab-victim-{version}.tgz");
            manifest["dist"] = json!({
                "tarball": format!("https://{}/{path}", mirror::NPM),
                "integrity": format!("sha256-{}", BASE64_STANDARD.encode(digest(&SHA256, &tarball))),
            });
            mirror.publish(&format!("npm/files/{path}"), tarball);
            document["versions"][version] = manifest;
            times[version] = time.into();
        }
        mirror.publish("npm/short/lab-victim.json", document.to_string());
        document["time"] = times;
        mirror.publish("npm/full/lab-victim.json", document.to_string());

        let resolve = "echo {} > package.json; npm install lab-victim; cat node_modules/lab-victim/index.js";
        stays_out(mirror, resolve, "npm ci; cat node_modules/lab-victim/index.js");
    });
}

#[test]
#[ignore = "lab"]
fn pip_and_uv_get_no_release_that_is_hours_old() {
    with_mirror(&["/usr/bin/python3"], |lab, mirror| {
        let files = releases().map(|Release { version, time, content }| {
            let info = format!("lab_victim-{version}.dist-info");
            let files = [
                ("lab_victim.py", content),
                (
                    &format!("{info}/METADATA"),
                    &format!("Metadata-Version: 2.1\nName: lab-victim\nVersion: {version}\n"),
                ),
                (&format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
                (&format!("{info}/RECORD"), "lab_victim.py,,\n"),
            ];
            let wheel = pack(lab, "/usr/bin/python3 -m zipfile -c ../archive *", &files);
            let name = format!("lab_victim-{version}-py3-none-any.whl");
            mirror.publish(&format!("pypi/files/packages/{name}"), &wheel);
            let url = format!("https://{}/packages/{name}", mirror::PYPI_FILES);
            json!({"filename": name, "url": url, "hashes": {"sha256": sha256(&wheel)}, "upload-time": time})
        });
        let listing = json!({"meta": {"api-version": "1.1"}, "name": "lab-victim", "files": files});
        mirror.publish("pypi/simple/lab-victim/index.json", listing.to_string());

        let pip = |wanted: &str| {
            format!("rm -rf site; /usr/bin/pip install --target site {wanted}; cat site/lab_victim.py")
        };
        stays_out(mirror, &pip("lab-victim"), &pip(files[1]["url"].as_str().unwrap()));

        let project = r"printf '[project]\nname = \042job\042\nversion = \0421\042\n' > pyproject.toml";
        let uv = |step: &str| {
            format!("rm -rf .venv; UV_PYTHON=/usr/bin/python3 uv {step}; cat .venv/lib/*/*/lab_victim.py")
        };
        stays_out(mirror, &format!("{project}; {}", uv("add lab-victim")), &uv("sync --frozen"));
    });
}

#[test]
#[ignore = "lab"]
fn cargo_gets_no_release_that_is_hours_old() {
    with_mirror(&["tar"], |lab, mirror| {
        let lines = releases().map(|Release { version, time, content }| {
            let manifest = format!("[package]\nname = 'lab-victim'\nversion = '{version}'\n");
            let files = [
                (&*format!("lab-victim-{version}/Cargo.toml"), &*manifest),
                (&format!("lab-victim-{version}/src/lib.rs"), content),
            ];
            let archive = pack(lab, "tar -czf ../archive *", &files);
            mirror.publish(&format!("cargo/files/crates/lab-victim/{version}/download"), &archive);
            let line = json!({
                "name": "lab-victim", "vers": version, "deps": [], "features": {}, "cksum": sha256(&archive), "pubtime": time,
            });
            format!("{line}\n")
        });
        mirror.publish("cargo/index/la/b-/lab-victim", lines.concat());

        let project = r#"cargo init --vcs none --name job; echo 'lab-victim = "1"' >> Cargo.toml"#;
        let fetch = "cargo fetch; cat $CARGO_HOME/registry/src/*/lab-victim-*/src/lib.rs";
        stays_out(mirror, &format!("{project}; {fetch}"), &fetch.replace("fetch", "fetch --locked"));
    });
}

/// `resolve` asks for the newest release, and `pinned` for the very one that a run of `resolve` got. Both print it.
#[track_caller]
fn stays_out(mirror: &Mirror<'_>, resolve: &str, pinned: &str) {
    let served_young =
        || mirror.served().iter().any(|path| path.contains("victim") && path.contains("1.0.1"));
    let without_cut_off = format!("{PRESET} --min-age 0s");
    mirror.empty_project().exec(PRESET, resolve).run().success().says(HARMLESS).never_says(MARKER);
    assert!(!served_young());

    let project = mirror.empty_project();
    project.exec(&without_cut_off, resolve).run().success().says(MARKER);
    assert!(served_young());

    project.exec(PRESET, pinned).run().failure().never_says(MARKER).says("lab-victim@1.0.1");
    assert!(!served_young());
    project.direct("outgate init --registries policy.yaml").run().success();
    mirror.served();
    project.exec("--config policy.yaml", pinned).run().failure().never_says(MARKER);
    fs::remove_file(project.path("policy.yaml")).unwrap();
    project.exec(&without_cut_off, pinned).run().success().says(MARKER);
    assert!(served_young());
}

fn releases() -> [Release; 2] {
    let lately = humantime::format_rfc3339_seconds(SystemTime::now() - Duration::from_secs(2 * 3600));
    [
        Release { version: "1.0.0", time: "2024-01-01T00:00:00Z".into(), content: HARMLESS },
        Release { version: "1.0.1", time: lately.to_string(), content: MARKER },
    ]
}

/// `command` runs among `files`, and writes `../archive`.
fn pack(lab: &Lab, command: &str, files: &[(&str, &str)]) -> Vec<u8> {
    for (name, content) in files {
        lab.write(&format!("release/{name}"), content);
    }
    lab.sh(&format!("(cd release; {command}); rm -r release")).success();
    fs::read(lab.path("archive")).unwrap()
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
