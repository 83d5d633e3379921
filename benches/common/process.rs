//! Readings from /proc.

use std::{fs, io};

use rustix::param::clock_ticks_per_second;

/// A process and its descendants, as they were when it was made.
pub struct Family(Vec<u32>);

impl Family {
    pub fn of(root: u32) -> io::Result<Self> {
        let parents: Vec<(u32, u64)> = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter_map(|pid| Some((pid, stat(pid, PARENT).ok()?)))
            .collect();
        let mut members = vec![root];
        let mut next = 0;
        while let Some(&member) = members.get(next) {
            members.extend(
                parents.iter().filter(|(_, parent)| *parent == u64::from(member)).map(|(pid, _)| pid),
            );
            next += 1;
        }
        Ok(Self(members))
    }

    pub fn alone(pid: u32) -> Self {
        Self(vec![pid])
    }

    pub fn pids(&self) -> &[u32] {
        &self.0
    }

    /// User and system time, with that of threads that have ended. It moves in steps of 10 ms.
    pub fn cpu_seconds(&self) -> io::Result<f64> {
        Ok(self.sum(|pid| Ok(stat(pid, USER_TIME)? + stat(pid, SYSTEM_TIME)?))? / ticks())
    }

    /// Resident memory, with each shared page split between the processes that map it.
    pub fn pss_kib(&self) -> io::Result<f64> {
        self.sum(|pid| kib(pid, "smaps_rollup", "Pss:"))
    }

    /// Resident memory that no file backs: heaps and stacks.
    pub fn anonymous_kib(&self) -> io::Result<f64> {
        self.sum(|pid| kib(pid, "status", "RssAnon:"))
    }

    /// The most resident memory since the start, or since `reset_peak`.
    pub fn peak_kib(&self) -> io::Result<f64> {
        self.sum(|pid| kib(pid, "status", "VmHWM:"))
    }

    pub fn reset_peak(&self) -> io::Result<()> {
        self.0.iter().try_for_each(|pid| fs::write(format!("/proc/{pid}/clear_refs"), "5"))
    }

    pub fn descriptors(&self) -> io::Result<f64> {
        self.sum(|pid| Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64))
    }

    fn sum(&self, read: impl Fn(u32) -> io::Result<u64>) -> io::Result<f64> {
        Ok(self.0.iter().map(|&pid| read(pid)).sum::<io::Result<u64>>()? as f64)
    }
}

/// How long these cores have had nothing to do.
pub fn idle_seconds(cores: &[usize]) -> io::Result<f64> {
    let text = fs::read_to_string("/proc/stat")?;
    let rows = text.lines().filter(|line| cores.iter().any(|core| line.starts_with(&format!("cpu{core} "))));
    let idle_and_iowait = rows.flat_map(|row| row.split(' ').skip(4).take(2));
    Ok(idle_and_iowait.map(|field| number(Some(field))).sum::<io::Result<u64>>()? as f64 / ticks())
}

/// The cores that this process may run on.
pub fn cores() -> io::Result<Vec<usize>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mut cores = Vec::new();
    for range in after(&status, "Cpus_allowed_list:").unwrap_or_default().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(number(Some(first))? as usize..=number(Some(last))? as usize);
    }
    Ok(cores)
}

/// The processor and the kernel, for the head of a report.
pub fn machine() -> io::Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = after(&cpuinfo, "model name\t:").unwrap_or(std::env::consts::ARCH);
    Ok(format!("{model}, Linux {}", fs::read_to_string("/proc/sys/kernel/osrelease")?.trim()))
}

// Fields of /proc/PID/stat, numbered as in proc_pid_stat(5).
const PARENT: usize = 4;
const USER_TIME: usize = 14;
const SYSTEM_TIME: usize = 15;

fn stat(pid: u32, field: usize) -> io::Result<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The second field is the program's name, which may hold spaces.
    number(text.rsplit_once(") ").and_then(|(_, rest)| rest.split(' ').nth(field - 3)))
}

fn kib(pid: u32, file: &str, key: &str) -> io::Result<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    number(after(&text, key).and_then(|value| value.strip_suffix(" kB")))
}

fn after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

fn number(field: Option<&str>) -> io::Result<u64> {
    field
        .and_then(|text| text.parse().ok())
        .ok_or_else(|| io::Error::other("a reading is missing from /proc"))
}

fn ticks() -> f64 {
    clock_ticks_per_second() as f64
}
