//! One sample: one workload on a newly started proxy.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::common::process::{self, Family};
use crate::common::seal::Sealed;
use crate::common::{control, ensure, tls, wire};
use crate::load::{Operation, Script, Tally, Until};
use crate::proxies::{self, LOG_FILE, Proxy};
use crate::support::{Port, Postgres};
use crate::workloads::{Beside, Log, Metric, Workload};
use crate::{beside, traffic};

const IDLE_TUNNELS: usize = 5000;
const WARM_UP: Duration = Duration::from_millis(300);
/// Closing the last connections, and logging that, is part of the cost.
const SETTLE: Duration = Duration::from_millis(50);
const START_LIMIT: Duration = Duration::from_secs(60);

pub type Sample = BTreeMap<Metric, f64>;

pub struct Bench {
    pub sealed: Sealed,
    pub load_core: usize,
    pub proxy_core: usize,
    pub duration: Duration,
    pub disk: PathBuf,
    pub origin_root: String,
}

/// Dropping it ends the proxy and its helpers.
struct Running {
    child: Child,
    folder: TempDir,
    started: Instant,
}

/// Counters, all in seconds.
struct Clocks {
    wall: Instant,
    idle: f64,
    proxy: f64,
    load: f64,
}

impl Bench {
    pub async fn sample(&self, proxy: Proxy, workload: &Workload) -> io::Result<Sample> {
        let store = (workload.log == Log::Store)
            .then(|| Postgres::start_with(Port::at(proxies::STORE), |_| Vec::new()));
        let mut running = self.start(proxy, workload)?;
        let script = self.prepare(proxy, workload, &mut running).await?;
        let start_up = running.started.elapsed();
        if !proxy.is_relay() {
            script.clone().run(Operation::Refusal, 1, Until::Count(1)).await?;
        }
        let family = Family::of(running.child.id())?;
        let mut sample = Sample::from([
            (Metric::StartUp, start_up.as_secs_f64() * 1e3),
            (Metric::Memory, family.pss_kib()? / 1024.0),
        ]);
        sample.extend(match workload.operation {
            Operation::Hold => hold_tunnels(script, &family).await?,
            _ => self.apply_load(script, workload, &family, running.folder.path(), store.as_ref()).await?,
        });
        Ok(sample)
    }

    fn start(&self, proxy: Proxy, workload: &Workload) -> io::Result<Running> {
        let on_disk = matches!(workload.log, Log::Disk | Log::SyncedDisk);
        let folder = tempfile::tempdir_in(if on_disk { &self.disk } else { self.sealed.scratch() })?;
        let log = File::options().create(true).append(true).open(folder.path().join(LOG_FILE))?;
        if !on_disk {
            // Squid drops root.
            fs::set_permissions(&folder, Permissions::from_mode(0o777))?;
            log.set_permissions(Permissions::from_mode(0o666))?;
        }
        fs::write(folder.path().join(proxies::ORIGIN_ROOT), &self.origin_root)?;
        let arguments = proxy.configure(workload, folder.path())?;
        let started = Instant::now();
        let child = Command::new("taskset")
            .args(["--cpu-list", &self.proxy_core.to_string()])
            .arg(proxy.program())
            .args(arguments)
            .env(proxies::SECRET_VARIABLE, traffic::SECRET)
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        Ok(Running { child, folder, started })
    }

    /// Returns once the proxy has let a first request through.
    async fn prepare(
        &self,
        proxy: Proxy,
        workload: &Workload,
        running: &mut Running,
    ) -> io::Result<Arc<Script>> {
        let folder = running.folder.path();
        let control = folder.join(proxies::CONTROL);
        while wire::connect(self.sealed, proxies::LISTEN).await.is_err()
            || workload.runs > 0 && !control.exists()
        {
            if running.child.try_wait()?.is_some() || running.started.elapsed() > START_LIMIT {
                return Err(io::Error::other(format!(
                    "did not start: {}",
                    fs::read_to_string(folder.join(LOG_FILE))?
                )));
            }
            sleep(Duration::from_millis(1)).await;
        }
        let hosts = if workload.many_names {
            traffic::many_names().collect()
        } else {
            vec![traffic::ALLOWED_HOST.into()]
        };
        let logins = match workload.runs {
            0 => vec![String::new()],
            runs => (0..runs)
                .map(|number| control::start_run(&control, &proxies::run(workload, number)))
                .collect::<Result<_, _>>()?,
        };
        let inspected = workload.operation.is_inspected();
        let tls = inspected.then(|| tls::client(&folder.join(proxies::CA_FILE))).transpose()?;
        let script = Script::new(self.sealed, proxy, workload.entry, &hosts, &logins, tls);
        let first = match workload.operation {
            _ if inspected => Operation::InspectedGet,
            Operation::Get => Operation::Get,
            _ => Operation::Tunnel,
        };
        script.clone().run(first, 1, Until::Count(1)).await?;
        Ok(script)
    }

    async fn apply_load(
        &self,
        script: Arc<Script>,
        workload: &Workload,
        family: &Family,
        folder: &Path,
        store: Option<&Postgres>,
    ) -> io::Result<Sample> {
        let &Workload { operation, clients, beside, .. } = workload;
        let idle = match beside {
            Beside::IdleTunnels => open_idle_tunnels(script.clone()).await?,
            _ => Tally::default(),
        };
        // They begin before the warm-up, as pages that have been open for a while.
        let viewers = (beside == Beside::Viewers).then(|| tokio::spawn(beside::view(self.sealed)));
        let until = if operation == Operation::InspectedUpload {
            Until::Count(1)
        } else {
            script.clone().run(operation, clients, Until::Time(WARM_UP.min(self.duration))).await?;
            Until::Time(self.duration)
        };
        let download = async {
            match beside {
                Beside::Download => script.clone().run(Operation::Download, 1, until).await.map(drop),
                _ => Ok(()),
            }
        };
        sleep(SETTLE).await;
        family.reset_peak()?;
        let (lines, resident) = (log_lines(folder)?, family.peak_kib()?);

        let store_before = store.map(beside::store_counters).transpose()?.unwrap_or_default();
        let before = self.clocks(family)?;
        let (tally, ()) = tokio::try_join!(script.clone().run(operation, clients, until), download)?;
        let seconds = before.wall.elapsed().as_secs_f64();
        sleep(SETTLE).await;
        let after = self.clocks(family)?;
        let store_after = store.map(beside::store_counters).transpose()?.unwrap_or_default();
        let [commits, store_cpu, store_bytes] =
            [0, 1, 2].map(|index| store_after[index] - store_before[index]);
        if let Some(viewers) = viewers {
            ensure(!viewers.is_finished(), "a viewer's request failed")?;
            viewers.abort();
        }
        idle.check_held().await?;

        let count = tally.latencies.len() as f64;
        let gigabytes = count * operation.bytes() as f64 / 1e9;
        let (proxy, load) = (after.proxy - before.proxy, after.load - before.load);
        let wall = (after.wall - before.wall).as_secs_f64();
        let others = 2.0 * wall - (after.idle - before.idle) - proxy - load - store_cpu;
        Ok(Sample::from([
            (Metric::PerSecond, count / seconds),
            (Metric::Cpu, proxy / count * 1e6),
            (Metric::Median, tally.percentile_us(50)),
            (Metric::P99, tally.percentile_us(99)),
            (Metric::GbPerSecond, gigabytes / seconds),
            (Metric::CpuPerGb, proxy / gigabytes),
            (Metric::LogLines, (log_lines(folder)? - lines) as f64 / count),
            (Metric::Growth, (family.peak_kib()? - resident) * 1024.0 / 1e6),
            (Metric::Commits, commits / count),
            (Metric::StoreCpu, store_cpu / count * 1e6),
            (Metric::StoreBytes, store_bytes / count),
            (Metric::LoadCore, load / seconds * 100.0),
            (Metric::Disturbance, others / wall * 100.0),
        ]))
    }

    fn clocks(&self, proxy: &Family) -> io::Result<Clocks> {
        Ok(Clocks {
            wall: Instant::now(),
            idle: process::idle_seconds(&[self.load_core, self.proxy_core])?,
            proxy: proxy.cpu_seconds()?,
            load: Family::alone(std::process::id()).cpu_seconds()?,
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let family = Family::of(self.child.id()).unwrap_or_else(|_| Family::alone(self.child.id()));
        for pid in family.pids().iter().filter_map(|&pid| Pid::from_raw(pid.cast_signed())) {
            let _ = kill_process(pid, Signal::KILL);
        }
        let _ = self.child.wait();
    }
}

async fn hold_tunnels(script: Arc<Script>, family: &Family) -> io::Result<Sample> {
    let (memory, descriptors) = (family.pss_kib()?, family.descriptors()?);
    let tunnels = open_idle_tunnels(script).await?;
    sleep(Duration::from_millis(500)).await;
    let sample = Sample::from([
        (Metric::MemoryEach, (family.pss_kib()? - memory) / IDLE_TUNNELS as f64),
        (Metric::DescriptorsEach, (family.descriptors()? - descriptors) / IDLE_TUNNELS as f64),
    ]);
    tunnels.check_held().await?;
    Ok(sample)
}

async fn open_idle_tunnels(script: Arc<Script>) -> io::Result<Tally> {
    let tunnels = script.run(Operation::Hold, 32, Until::Count(IDLE_TUNNELS)).await?;
    ensure(tunnels.held.len() == IDLE_TUNNELS, "too slow to open the idle tunnels")?;
    Ok(tunnels)
}

fn log_lines(folder: &Path) -> io::Result<usize> {
    Ok(memchr::memchr_iter(b'\n', &fs::read(folder.join(LOG_FILE))?).count())
}
