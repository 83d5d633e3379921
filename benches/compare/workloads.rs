//! What is measured, for which proxies, and what outgate must reach.

use crate::load::{Entry, Operation};
use crate::proxies::Proxy::{self, Baseline, Haproxy, Outgate, Squid, SquidDstdomain, Tinyproxy};
use Metric::*;

pub struct Workload {
    pub name: &'static str,
    pub operation: Operation,
    pub entry: Entry,
    pub clients: usize,
    pub rules: Rules,
    pub log: Log,
    /// Started runs, each with a token and budgets, in a signed log. Tunnels take them in turn.
    pub runs: usize,
    /// Each run has rules, a phase and a tripwire of its own.
    pub own_rules: bool,
    /// Tunnels go to 1,000 names in turn.
    pub many_names: bool,
    /// Tunnels go through a parent proxy.
    pub parent: bool,
    /// The inspected host is strict.
    pub strict: bool,
    /// Its secret is in a file, which each request checks for a change, and not in a variable.
    pub secret_in_file: bool,
    pub beside: Beside,
    /// Only those that a target, or a reader's sense of scale, needs.
    pub proxies: &'static [Proxy],
    pub metrics: &'static [Metric],
}

#[derive(Clone, Copy)]
pub enum Rules {
    /// Half exact names and half whole domains, written as regexes.
    Names(usize),
    /// Regexes that are neither.
    Regexes(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Log {
    /// Standard output, into a file on a tmpfs.
    Stream,
    /// A log folder on a tmpfs.
    Folder,
    Disk,
    /// With `log.sync`.
    SyncedDisk,
    /// PostgreSQL on a real disk, and on the load's core.
    Store,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Beside {
    Nothing,
    IdleTunnels,
    Download,
    /// Ten pages of the console that show the run.
    Viewers,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    PerSecond,
    Cpu,
    Median,
    P99,
    GbPerSecond,
    CpuPerGb,
    LogLines,
    StartUp,
    Memory,
    MemoryEach,
    DescriptorsEach,
    Growth,
    Commits,
    StoreCpu,
    StoreBytes,
    LoadCore,
    /// The share of a core that went to neither the proxy nor the load.
    Disturbance,
}

impl Metric {
    pub fn label(self) -> &'static str {
        match self {
            PerSecond => "per second",
            Cpu => "CPU each, µs",
            Median => "median, µs",
            P99 => "p99, µs",
            GbPerSecond => "GB/s",
            CpuPerGb => "CPU per GB, s",
            LogLines => "log lines each",
            StartUp => "start-up, ms",
            Memory => "memory at start, MiB",
            MemoryEach => "memory each, KiB",
            DescriptorsEach => "descriptors each",
            Growth => "growth in memory, MB",
            Commits => "commits each",
            StoreCpu => "the store's CPU each, µs",
            StoreBytes => "bytes in the store each",
            LoadCore => "load core, %",
            Disturbance => "other work, %",
        }
    }
}

const ALL: &[Proxy] = &[Haproxy, Tinyproxy, Squid, SquidDstdomain, Baseline, Outgate];

const SETUP: Workload = Workload {
    name: "setup",
    operation: Operation::Tunnel,
    entry: Entry::Connect,
    clients: 64,
    rules: Rules::Names(50),
    log: Log::Stream,
    runs: 0,
    own_rules: false,
    many_names: false,
    parent: false,
    strict: false,
    secret_in_file: false,
    beside: Beside::Nothing,
    proxies: &[Outgate],
    metrics: &[Cpu],
};
const REFUSE: Workload = Workload { name: "refuse", operation: Operation::Refusal, ..SETUP };
const LATENCY: Workload = Workload { name: "latency", clients: 1, metrics: &[Median, P99], ..SETUP };
const BULK: Workload = Workload { clients: 1, metrics: &[GbPerSecond, CpuPerGb, LoadCore], ..SETUP };
const LONG_LIST: Workload =
    Workload { proxies: &[Squid, Outgate], metrics: &[Cpu, StartUp, Memory], ..SETUP };
const FOLDER: Workload = Workload { name: "folder", log: Log::Folder, metrics: &[PerSecond, Cpu], ..SETUP };

const INSPECT: Workload = Workload {
    name: "inspect",
    operation: Operation::InspectedGet,
    // Few, so that their handshakes are a small part of a sample.
    clients: 8,
    proxies: &[Haproxy, Outgate],
    metrics: &[PerSecond, Cpu],
    ..SETUP
};

const PROMPT: Workload = Workload { name: "prompt", operation: Operation::Prompt, clients: 1, ..SETUP };

pub const WORKLOADS: &[Workload] = &[
    Workload { proxies: ALL, metrics: &[PerSecond, Cpu, LoadCore, LogLines, StartUp, Memory], ..SETUP },
    Workload {
        name: "parent",
        parent: true,
        proxies: &[Squid, SquidDstdomain, Outgate],
        metrics: &[PerSecond, Cpu],
        ..SETUP
    },
    Workload { name: "socks5", entry: Entry::Socks5, ..SETUP },
    Workload { name: "transparent", entry: Entry::Transparent, ..SETUP },
    Workload { name: "biglist", rules: Rules::Names(10_000), ..LONG_LIST },
    Workload { name: "regex", rules: Rules::Regexes(50), ..SETUP },
    Workload { name: "bigregex", rules: Rules::Regexes(10_000), ..LONG_LIST },
    Workload { name: "crowded", beside: Beside::IdleTunnels, ..SETUP },
    Workload { name: "names", many_names: true, proxies: &[SquidDstdomain, Outgate], ..SETUP },
    Workload {
        proxies: &[Tinyproxy, Squid, SquidDstdomain, Outgate],
        metrics: &[PerSecond, Cpu, LogLines],
        ..REFUSE
    },
    Workload { name: "biglist-refuse", rules: Rules::Names(10_000), ..REFUSE },
    Workload { name: "regex-refuse", rules: Rules::Regexes(50), ..REFUSE },
    Workload { name: "bigregex-refuse", rules: Rules::Regexes(10_000), ..REFUSE },
    Workload { proxies: ALL, ..LATENCY },
    Workload {
        name: "neighbour",
        beside: Beside::Download,
        proxies: &[Haproxy, Squid, Baseline, Outgate],
        ..LATENCY
    },
    Workload { name: "download", operation: Operation::Download, proxies: ALL, ..BULK },
    Workload { name: "upload", operation: Operation::Upload, proxies: &[Haproxy, Squid, Outgate], ..BULK },
    Workload { name: "http", operation: Operation::Get, proxies: ALL, metrics: &[PerSecond, Cpu], ..SETUP },
    Workload {
        name: "idle",
        operation: Operation::Hold,
        proxies: ALL,
        metrics: &[MemoryEach, DescriptorsEach],
        ..SETUP
    },
    FOLDER,
    Workload { name: "runs100", runs: 100, ..FOLDER },
    Workload { name: "runs1000", runs: 1000, ..FOLDER },
    Workload { name: "rules1", runs: 1, own_rules: true, ..FOLDER },
    Workload { name: "rules5000", runs: 5000, own_rules: true, ..FOLDER },
    Workload { name: "viewers", beside: Beside::Viewers, ..FOLDER },
    Workload {
        name: "store",
        log: Log::Store,
        runs: 100,
        proxies: &[Baseline, Outgate],
        metrics: &[PerSecond, Cpu, Median, Commits, StoreCpu, StoreBytes],
        ..FOLDER
    },
    Workload { name: "folder-download", operation: Operation::Download, log: Log::Folder, runs: 1, ..BULK },
    Workload { name: "store-download", operation: Operation::Download, log: Log::Store, runs: 1, ..BULK },
    Workload { name: "disk", log: Log::Disk, ..FOLDER },
    Workload { name: "disk-sync", log: Log::SyncedDisk, metrics: &[PerSecond, Cpu, Median], ..FOLDER },
    INSPECT,
    Workload { name: "inspect-file", secret_in_file: true, ..INSPECT },
    Workload {
        name: "inspect-download",
        operation: Operation::InspectedDownload,
        proxies: &[Haproxy, Outgate],
        ..BULK
    },
    Workload {
        name: "inspect-upload",
        operation: Operation::InspectedUpload,
        metrics: &[GbPerSecond, Growth],
        ..BULK
    },
    PROMPT,
    Workload { name: "prompt-strict", strict: true, ..PROMPT },
];

/// outgate's `metric` under `workload`, divided by `base`, must be `at_most`.
pub struct Target {
    pub what: &'static str,
    pub workload: &'static str,
    pub metric: Metric,
    pub base: Base,
    pub at_most: f64,
}

#[derive(Clone, Copy)]
pub enum Base {
    /// The lowest figure of tinyproxy and Squid, in either set-up.
    BestPeer,
    Peer(Proxy),
    /// outgate's own figure under another workload.
    Own(&'static str),
    Nothing,
}

pub const TARGETS: &[Target] = {
    use Base::{BestPeer, Nothing, Own, Peer};

    const fn target(
        what: &'static str,
        workload: &'static str,
        metric: Metric,
        base: Base,
        at_most: f64,
    ) -> Target {
        Target { what, workload, metric, base, at_most }
    }
    &[
        target("CPU per tunnel", "setup", Cpu, Peer(Haproxy), 1.15),
        target("CPU per GB", "download", CpuPerGb, Peer(Haproxy), 1.05),
        target("CPU per HTTP request", "http", Cpu, Peer(Haproxy), 0.95),
        target("Memory per idle tunnel", "idle", MemoryEach, Peer(Haproxy), 1.0),
        target("p99 beside a download", "neighbour", P99, Peer(Haproxy), 1.0),
        target("CPU per tunnel through a parent", "parent", Cpu, BestPeer, 0.6),
        target("SOCKS5 tunnel", "socks5", Cpu, Own("setup"), 1.15),
        target("Transparent tunnel", "transparent", Cpu, Own("setup"), 1.15),
        target("CPU per tunnel", "setup", Cpu, BestPeer, 0.5),
        target("Time to the first answer", "latency", Median, BestPeer, 0.8),
        target("CPU per GB", "download", CpuPerGb, BestPeer, 0.35),
        target("CPU per HTTP request", "http", Cpu, BestPeer, 0.35),
        target("CPU per refusal", "refuse", Cpu, BestPeer, 0.5),
        target("Memory per idle tunnel", "idle", MemoryEach, BestPeer, 0.125),
        target("Descriptors per idle tunnel", "idle", DescriptorsEach, Nothing, 2.0),
        target("Tunnel, 10,000 names", "biglist", Cpu, Own("setup"), 1.1),
        target("Refusal, 10,000 names", "biglist-refuse", Cpu, Own("refuse"), 1.1),
        target("Start-up, 10,000 names", "biglist", StartUp, Peer(Squid), 1.0),
        target("Tunnel, 10,000 real regexes", "bigregex", Cpu, Own("regex"), 1.1),
        target("Refusal, 10,000 real regexes", "bigregex-refuse", Cpu, Own("regex-refuse"), 1.1),
        target("Start-up, 10,000 real regexes", "bigregex", StartUp, Peer(Squid), 1.0),
        target("Tunnel, with tokens, budgets and signing", "runs100", Cpu, Own("folder"), 1.15),
        target("Tunnel, 1,000 runs", "runs1000", Cpu, Own("runs100"), 1.1),
        target("Tunnel, 5,000 runs with their own rules", "rules5000", Cpu, Own("rules1"), 1.1),
        target("Tunnel, beside 5,000 open ones", "crowded", Cpu, Own("setup"), 1.1),
        target("Tunnel, with ten viewers", "viewers", Cpu, Own("folder"), 1.1),
        target("Tunnel, with a store", "store", Cpu, Own("runs100"), 1.5),
        target("CPU per GB, with a store", "store-download", CpuPerGb, Own("folder-download"), 1.1),
        target("Commits per tunnel", "store", Commits, Nothing, 0.1),
        target("CPU per inspected request", "inspect", Cpu, Peer(Haproxy), 1.1),
        target("The same, with the secret in a file", "inspect-file", Cpu, Peer(Haproxy), 1.1),
        target("CPU per inspected GB", "inspect-download", CpuPerGb, Peer(Haproxy), 1.3),
        target("A 1 MB prompt under `strict`", "prompt-strict", Cpu, Own("prompt"), 1.5),
        target("Growth in a 1 GB inspected upload, MB", "inspect-upload", Growth, Nothing, 20.0),
    ]
};
