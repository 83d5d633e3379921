//! A Docker engine inside a lab.
//!
//! The engine writes cgroups, system folders and host-wide settings. So it gets a cgroup subtree of its own,
//! overlays on those folders, and a read-only view of the settings.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use crate::shipped;
use crate::support::lab::Lab;
use crate::support::*;

/// Where .ci/install unpacks the engine.
const TOOLS: &str = "target/lab-docker";

const FENCE_IN: &str = r#"
    grep -E '^[^ ]+ [^ ]+ cgroup2? ' /proc/self/mounts > cgroups
    mount -t sysfs sysfs /sys; mount -t tmpfs lab /sys/fs/cgroup
    while read -r _ point kind options _; do mkdir -p "$point"; mount -t "$kind" -o "$options" lab "$point"; done < cgroups
    for folder in etc opt var/lib; do
        mkdir -p "$folder/upper" "$folder/work"
        mount -t overlay -o "lowerdir=/$folder,upperdir=$PWD/$folder/upper,workdir=$PWD/$folder/work" lab "/$folder"
    done
    rm -f /etc/resolv.conf /etc/docker/daemon.json; cp ../etc/resolv.conf /etc/
    for folder in /proc/sys/kernel /proc/sys/vm /proc/sys/fs /proc/sys/user /sys/module /sys/kernel; do
        mount -o bind,ro "$folder" "$folder"
    done
    mkdir bin; ln -s /bin/false bin/modprobe; PATH=$PWD/bin:$1/usr/bin:$1/usr/sbin:$PATH
    mount --make-rshared /
    exec tini-static -- dockerd --data-root "$PWD/data" --exec-opt native.cgroupdriver=cgroupfs \
        --default-ulimit nofile=20000:20000
"#;

/// It listens at the usual path in the lab's own `/run`, and its clients are first on the lab's `PATH`.
pub struct Docker {
    engine: Child,
    cgroups: Vec<PathBuf>,
}

impl Docker {
    pub fn programs() -> [PathBuf; 2] {
        ["usr/bin/docker", "compose/bin/docker-compose"].map(|program| shipped(TOOLS).join(program))
    }

    pub fn start(lab: &Lab) -> Self {
        for program in Self::programs() {
            std::os::unix::fs::symlink(&program, lab.path("bin").join(program.file_name().unwrap())).unwrap();
        }
        let folder = lab.path("docker");
        fs::create_dir(&folder).unwrap();
        let cgroups = child_cgroups(lab.path("").file_name().unwrap().as_ref());
        let join = r#"for group; do echo 0 > "$group/cgroup.procs"; done
                      exec unshare -Cmpf --kill-child --mount-proc sh -ec "$FENCE_IN" docker "$TOOLS""#;
        let output = File::create(folder.join("log")).unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-ec", join, "docker"])
            .args(&cgroups)
            .env("FENCE_IN", FENCE_IN)
            .env("TOOLS", shipped(TOOLS));
        command.current_dir(&folder).stdout(output.try_clone().unwrap()).stderr(output);
        let mut docker = Self { engine: command.spawn().unwrap(), cgroups };
        wait_until("Docker to be ready", || {
            assert!(docker.engine.try_wait().unwrap().is_none(), "{}", log::text(&folder.join("log")));
            lab.sh("docker version").status.success()
        });
        docker
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        self.engine.kill().unwrap();
        self.engine.wait().unwrap();
        wait_until("Docker's cgroups to be empty", || self.cgroups.iter().all(|group| remove_cgroup(group)));
    }
}

/// Makes a child of this process's cgroup in each hierarchy.
fn child_cgroups(name: &Path) -> Vec<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let make = |line: &str| {
        let (controllers, own) = line.split_once(':')?.1.split_once(':')?;
        let point = mounts.lines().find_map(|mount| match mount.split(' ').collect::<Vec<_>>()[..] {
            [_, point, "cgroup2", ..] if controllers.is_empty() => Some(point),
            [_, point, "cgroup", options, ..]
                if format!("{options},").contains(&format!(",{controllers},")) =>
            {
                Some(point)
            }
            _ => None,
        })?;
        let parent = Path::new(point).join(own.trim_start_matches('/'));
        let child = parent.join(name);
        fs::create_dir(&child).unwrap();
        if controllers == "cpuset" {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                fs::write(child.join(file), fs::read(parent.join(file)).unwrap()).unwrap();
            }
        }
        Some(child)
    };
    fs::read_to_string("/proc/self/cgroup").unwrap().lines().filter_map(make).collect()
}

/// Returns whether it is gone, which takes until its last process has ended.
fn remove_cgroup(group: &Path) -> bool {
    let Ok(entries) = group.read_dir() else { return true };
    entries.flatten().filter(|entry| entry.path().is_dir()).all(|entry| remove_cgroup(&entry.path()))
        && fs::remove_dir(group).is_ok()
}
