//! The Containerfile, built in full.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::containers::run_job;
use crate::support::lab::{self, Lab};
use crate::support::*;
use crate::{policy, shipped, site};

const BUILD_PATIENCE: Duration = Duration::from_secs(45 * 60);

#[test]
#[ignore = "lab"]
fn the_image_is_a_static_binary_and_trust_roots_and_serves_without_privileges() {
    lab::run(&[lab::PODMAN, &["cc"]].concat(), |lab| {
        build(lab);

        let files = "podman create --name files localhost/outgate >/dev/null; podman export files | tar -t | grep -v '/$'";
        assert_eq!(lab.sh(files).success().stdout, "etc/ssl/certs/ca-certificates.crt\noutgate\n");
        lab.sh("podman image inspect --format '{{.Config.User}}' localhost/outgate").says("65532:65532");

        // The script gives it a read-only root and no capabilities. For busybox's https URL outgate opens
        // TLS itself, and here the image's roots are the lab's CA.
        let [secure, _plain] = site(lab);
        lab.import_image(Command::new("podman"), "job", &lab.busybox_root("job"), &[]);
        lab.write("policy.yaml", policy());
        run_job(lab, &["static", "--", "localhost/job", "wget", "-qO-", "https://ok.example.test/"])
            .success()
            .says("hello");
        assert_eq!(secure.requests().len(), 1);
    });
}

/// Builds `localhost/outgate`. No image can be pulled in a lab, so the builder is an empty one that borrows
/// this machine's `/usr`, Rust toolchain and downloaded crates.
fn build(lab: &Lab) {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    let cargo_home = PathBuf::from(option_env!("CARGO_HOME").unwrap_or(concat!(env!("HOME"), "/.cargo")));
    lab.sh(&format!(
        "
        mkdir -p builder/etc/ssl/certs builder/tmp builder/cargo && cd builder
        for folder in bin lib lib64; do ln -s usr/$folder $folder; done
        cp -a /etc/alternatives etc/
        cp ../ca.pem etc/ssl/certs/ca-certificates.crt
        # A mirror's name is part of the path of the crates that came from it.
        for file in '{}'/config*; do [ ! -f \"$file\" ] || cp \"$file\" cargo/; done
        ",
        cargo_home.display()
    ))
    .success();
    let variables = [
        "ENV PATH=/rust/bin:/usr/bin",
        "ENV CARGO_HOME=/cargo",
        "ENV CARGO_NET_OFFLINE=true",
        // Optimising would take most of the time, and CI's `release` step tests optimised code.
        "ENV CARGO_PROFILE_RELEASE_OPT_LEVEL=0",
        "ENV CARGO_PROFILE_RELEASE_LTO=off",
    ];
    let builder = lab.import_image(Command::new("podman"), "builder", &lab.path("builder"), &variables);

    Command::new("podman")
        .args([
            "build",
            "--tag=localhost/outgate",
            "--network=none",
            "--layers=false",
            "--volume=/usr:/usr:ro",
        ])
        .arg(format!("--volume={}:/rust:ro", toolchain.display()))
        .arg(format!("--volume={}/registry:/cargo/registry:O", cargo_home.display()))
        .arg(format!("--build-arg=BUILDER={builder}"))
        .arg(shipped(""))
        .run_within(BUILD_PATIENCE, b"")
        .success();
}
