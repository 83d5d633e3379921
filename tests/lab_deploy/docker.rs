//! A Docker engine inside a lab.

use std::path::{Path, PathBuf};

use crate::support::lab::Lab;
use crate::support::lab::engine::{Engine, TOOLS};

const DAEMON: &str = r#"exec dockerd --data-root "$PWD/data" --exec-opt native.cgroupdriver=cgroupfs \
    --default-ulimit nofile=20000:20000"#;

pub fn programs() -> [PathBuf; 2] {
    ["usr/bin/docker", "compose/bin/docker-compose"].map(|program| Path::new(TOOLS).join(program))
}

/// It listens at the usual path in the lab's own `/run`, and its clients are first on the lab's `PATH`.
pub fn start(lab: &Lab) -> Engine {
    programs().iter().for_each(|program| lab.put_on_path(program));
    let mut docker = Engine::start(lab, "docker", DAEMON);
    docker.wait_for(lab, "docker version");
    docker
}
