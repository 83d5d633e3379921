//! A container engine inside a lab.
//!
//! An engine writes cgroups, system folders and host-wide settings. So it gets a cgroup subtree of its own,
//! overlays on those folders, and a read-only view of the settings.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use super::super::{log, wait_until};
use super::Lab;

/// Where .ci/install unpacks each release of Docker, with its containerd.
pub const DOCKER_20: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/lab-docker");
pub const DOCKER_26: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/lab-docker-26");

const FENCE_IN: &str = r#"
    grep -E '^[^ ]+ [^ ]+ cgroup2? ' /proc/self/mounts > cgroups
    mount -t sysfs sysfs /sys; mount -t tmpfs lab /sys/fs/cgroup
    while read -r _ point kind options _; do mkdir -p "$point"; mount -t "$kind" -o "$options" lab "$point"; done < cgroups
    for folder in etc opt usr/libexec var/lib var/log; do
        mkdir -p "$folder/upper" "$folder/work"
        mount -t overlay -o "lowerdir=/$folder,upperdir=$PWD/$folder/upper,workdir=$PWD/$folder/work" lab "/$folder"
    done
    rm -f /etc/resolv.conf /etc/docker/daemon.json; cp ../etc/resolv.conf /etc/
    for folder in /proc/sys/kernel /proc/sys/vm /proc/sys/fs /proc/sys/user /sys/module /sys/kernel; do
        mount -o bind,ro "$folder" "$folder"
    done
    mkdir bin; ln -s /bin/false bin/modprobe; PATH=$PWD/bin:$ENGINE/usr/bin:$ENGINE/usr/sbin:$PATH
    mount --make-rshared /
    exec tini-static -- sh -ec "$SCRIPT"
"#;

pub struct Engine {
    process: Child,
    cgroups: Vec<PathBuf>,
    output: PathBuf,
}

impl Engine {
    /// Runs `script` in the lab's folder `name`, with the programs of the release `docker` on its `PATH`.
    pub fn start(lab: &Lab, name: &str, docker: &str, script: &str) -> Self {
        let folder = lab.path(name);
        fs::create_dir_all(&folder).unwrap();
        let cgroups = child_cgroups(lab.path("").file_name().unwrap().as_ref());
        let join = r#"for group; do echo 0 > "$group/cgroup.procs"; done
            exec unshare -Cmpfui --kill-child --mount-proc sh -ec "$FENCE_IN""#;
        let output = File::create(folder.join("log")).unwrap();
        let mut command = Command::new("sh");
        command.args(["-ec", join, name]).args(&cgroups).envs([
            ("FENCE_IN", FENCE_IN),
            ("ENGINE", docker),
            ("SCRIPT", script),
        ]);
        command.current_dir(&folder).stdout(output.try_clone().unwrap()).stderr(output);
        Self { process: command.spawn().unwrap(), cgroups, output: folder.join("log") }
    }

    /// Waits until the shell command `check` succeeds.
    #[track_caller]
    pub fn wait_for(&mut self, lab: &Lab, check: &str) {
        wait_until(check, || {
            assert!(self.process.try_wait().unwrap().is_none(), "{}", log::text(&self.output));
            lab.sh(check).status.success()
        });
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        wait_until("the engine's cgroups to be empty", || {
            self.cgroups.iter().all(|group| remove_cgroup(group))
        });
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
