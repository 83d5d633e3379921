//! What the container really got, from the engine and from the kernel.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;

use super::image::{Image, Settings};
use super::podman::Created;
use crate::sandbox::exec::error::Error;
use crate::sandbox::exec::job::{ContainerOptions, Job, Mount};
use crate::sandbox::exec::sandbox::Setup;
use crate::sandbox::probe::{Check, Status};

const CGROUPS: &str = "/sys/fs/cgroup";

/// A part of `podman container inspect`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Inspected {
    id: String,
    pub config: Settings,
    state: State,
    mounts: Vec<EngineMount>,
    bounding_caps: Option<Vec<String>>,
    host_config: HostConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    pid: i32,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct EngineMount {
    source: PathBuf,
    destination: PathBuf,
    #[serde(rename = "RW")]
    writable: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    network_mode: String,
}

impl Inspected {
    pub fn of(container: &Created) -> Result<Self, Error> {
        let [inspected] = container.podman.json(&["container", "inspect", container.name()])?;
        Ok(inspected)
    }

    /// Leaves outgate's `own` files out, which show nothing of the host.
    pub fn without_mounts(mut self, own: &[Mount]) -> Self {
        self.mounts.retain(|mount| mount.writable || own.iter().all(|own| own.source != mount.source));
        self
    }

    pub fn pid(&self) -> i32 {
        self.state.pid
    }

    pub fn describe(
        &self,
        container: &Created,
        job: &Job,
        options: &ContainerOptions,
        image: &Image,
        volumes: &[Mount],
    ) -> Setup {
        let mut limits = serde_json::Map::new();
        let mut not_enforced = Vec::new();
        for (name, found, asked) in self.limits(options) {
            // The kernel rounds, to a page or to a microsecond.
            match found.filter(|found| *found <= asked * 1.001) {
                Some(found) if found.fract() == 0.0 => drop(limits.insert(name.into(), json!(found as u64))),
                Some(found) => drop(limits.insert(name.into(), json!(found))),
                None => not_enforced.push(name.into()),
            }
        }
        not_enforced.push("disk".into());

        let mount = |mount: &EngineMount| json!({"source": mount.source, "destination": mount.destination, "writable": mount.writable});
        let description = json!({
            "isolation": "container",
            // Only the program is recorded, since its arguments may hold secrets.
            "program": job.command.first().map(|program| program.to_string_lossy()),
            "image": options.image,
            "image_id": image.id,
            "digest": image.digest,
            "container": self.id,
            "rootless": container.podman.is_rootless(),
            "mounts": self.mounts.iter().map(mount).collect::<Vec<_>>(),
            "network": self.host_config.network_mode,
            "interfaces": self.interfaces(),
            "capabilities": self.bounding_caps.as_deref().unwrap_or_default(),
            "limits": limits,
        });
        Setup { description, not_enforced, checks: vec![self.check_mounts(volumes)] }
    }

    /// containers.conf can add mounts to every container, and no flag turns that off.
    fn check_mounts(&self, asked: &[Mount]) -> Check {
        let was_asked = |real: &&EngineMount| {
            asked.iter().any(|mount| {
                (&mount.source, &mount.destination, mount.writable)
                    == (&real.source, &real.destination, real.writable)
            })
        };
        match self.mounts.iter().find(|real| !was_asked(real)) {
            None => Status::Held.check("mounts", "only those asked for"),
            Some(extra) => Status::Open.check(
                "mounts",
                format!("the engine added {:?}; take it out of containers.conf", extra.source),
            ),
        }
    }

    fn interfaces(&self) -> Vec<String> {
        let table = fs::read_to_string(format!("/proc/{}/net/dev", self.pid())).unwrap_or_default();
        table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim().to_owned())).collect()
    }

    /// Each limit's name, what the kernel enforces, and what was asked for. Podman accepts limits that it
    /// cannot apply, so they are read from the cgroup, of either version.
    fn limits(&self, asked: &ContainerOptions) -> [(&'static str, Option<f64>, f64); 3] {
        let groups = fs::read_to_string(format!("/proc/{}/cgroup", self.pid())).unwrap_or_default();
        let read = |controller: &str, files: &[&str]| -> Option<Vec<f64>> {
            let mut lines = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            let (hierarchy, group) =
                lines.find(|(names, _)| names.split(',').any(|name| name == controller))?;
            let folder = Path::new(CGROUPS).join(hierarchy).join(group.trim_start_matches('/'));
            // Some runtimes put the process in a leaf below the group that has the limits.
            folder.ancestors().take(2).find_map(|folder| {
                let text: String = files
                    .iter()
                    .map(|file| fs::read_to_string(folder.join(file)).ok())
                    .collect::<Option<_>>()?;
                text.split_whitespace().map(|word| word.parse().ok().filter(|number| *number > 0.0)).collect()
            })
        };
        let limit =
            |controller, old: &[&str], new| match read(controller, old).or_else(|| read("", &[new]))?[..] {
                [limit] => Some(limit),
                [quota, period] => Some(quota / period),
                _ => None,
            };
        [
            ("memory", limit("memory", &["memory.limit_in_bytes"], "memory.max"), asked.memory as f64),
            ("cpus", limit("cpu", &["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max"), asked.cpus),
            ("pids", limit("pids", &["pids.max"], "pids.max"), asked.pids.into()),
        ]
    }
}
