//! The container engines that deploy/ is tested on, each with its Compose.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::lab::engine::{self, DOCKER_20, DOCKER_26};
use crate::support::lab::{self, Lab};
use crate::support::*;
use crate::{OK, shipped};

const DAEMON: &str = r#"exec dockerd --data-root "$PWD/data" --exec-opt native.cgroupdriver=cgroupfs \
    --default-ulimit nofile=20000:20000"#;

#[derive(Clone, Copy)]
pub enum Engine {
    Podman,
    Docker20,
    Docker26,
}

impl Engine {
    /// As [`lab::run`]. Docker listens at the usual path in the lab's own `/run`, and its client is first on `PATH`.
    pub fn run(self, programs: &[&str], test: impl FnOnce(&Lab, Self)) {
        let compose = self.compose_program();
        let programs = [programs, &[compose.to_str().unwrap()]].concat();
        let Some(release) = self.docker_release() else {
            return lab::run(&[&programs, lab::PODMAN].concat(), |lab| test(lab, self));
        };
        let client = format!("{release}/usr/bin/docker");
        lab::run(&[&programs[..], &[&client, "runc", "iptables", "tar", "busybox"]].concat(), |lab| {
            lab.put_on_path(Path::new(&client));
            let mut daemon = engine::Engine::start(lab, "docker", release, DAEMON);
            daemon.wait_for(lab, "docker version");
            test(lab, self);
        });
    }

    pub fn program(self) -> &'static str {
        if self.docker_release().is_some() { "docker" } else { "podman" }
    }

    /// Starts the shipped compose file as the project `labNET`, on the subnet 10.89.NET.0/24.
    pub fn compose_up(self, lab: &Lab, net: u8) {
        fs::copy(shipped("deploy/compose.yaml"), lab.path("compose.yaml")).unwrap();
        self.compose(lab, net, "up --no-build -d outgate").success();
        wait_until("outgate to be ready", || {
            self.compose(lab, net, "logs outgate").output().contains("outgate: ready")
        });
    }

    /// `args` are words for a shell. If the lab has a `registries.json`, outgate is given it.
    pub fn compose(self, lab: &Lab, net: u8, args: &str) -> Ran {
        let flag = if self.docker_release().is_some() { "" } else { "--in-pod=false" };
        let registries = if lab.path("registries.json").exists() { "REGISTRIES=registries.json" } else { "" };
        lab.sh(&format!(
            "{registries} OUTGATE_NET=10.89.{net} ALLOWED_HOST={OK} SANDBOX_IMAGE=localhost/job {} {flag} --project-name=lab{net} {args}",
            self.compose_program().display()
        ))
    }

    fn docker_release(self) -> Option<&'static str> {
        match self {
            Self::Podman => None,
            Self::Docker20 => Some(DOCKER_20),
            Self::Docker26 => Some(DOCKER_26),
        }
    }

    fn compose_program(self) -> PathBuf {
        match self {
            Self::Podman => shipped("target/ci-tools/bin/podman-compose"),
            Self::Docker20 => Path::new(DOCKER_20).join("compose/bin/docker-compose"),
            Self::Docker26 => Path::new(DOCKER_26).join("usr/libexec/docker/cli-plugins/docker-compose"),
        }
    }
}
