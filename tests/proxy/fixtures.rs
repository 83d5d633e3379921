//! What most of these tests start from. `OK` is allowed, on its origin's port alone, and `NO` is not.

use std::io::{self, Write};
use std::thread;

pub use crate::support::proxy::Setup;
pub use crate::support::*;

pub const OK: &str = "ok.example.test";
pub const OK2: &str = "ok2.example.test";
pub const NO: &str = "no.example.test";

/// Serves `OK` and `OK2` without a query, which would count against an upload budget.
pub const STATIC_NAMES: &str =
    "dns: {servers: ['$DNS'], hosts: {ok.example.test: [127.0.0.1], ok2.example.test: [127.0.0.1]}}\n";

/// An environment that opens `origin` as `OK`, with more `keys` in YAML's flow style.
pub fn environment(origin: &Origin, keys: &str) -> String {
    format!("{{exceptions: [{}], {keys}}}", exception(OK, origin))
}

/// A policy with one such [`environment`], called `default`. Top-level keys can be appended.
pub fn policy(origin: &Origin, keys: &str) -> String {
    format!("environments:\n  default: {}\n", environment(origin, keys))
}

/// A policy whose one environment opens each origin under its rule.
pub fn policy_for(origins: &[(&str, &Origin)], keys: &str) -> String {
    let exceptions: Vec<_> = origins.iter().map(|(host, origin)| exception(host, origin)).collect();
    format!("environments:\n  default: {{exceptions: [{}], {keys}}}\n", exceptions.join(", "))
}

/// A proxy in whose DNS every name below `example.test`, `NO` included, is 127.0.0.1.
pub fn setup(policy: &str) -> Setup {
    let dns = Dns::start();
    dns.set("*.example.test", &["127.0.0.1"]);
    Proxy::with(policy).dns(&dns.into())
}

#[track_caller]
pub fn serve(origin: &Origin, keys: &str) -> Proxy {
    setup(&policy(origin, keys)).start()
}

/// The key that lets a tunnel to `origin` carry anything.
pub fn raw(origin: &Origin) -> String {
    format!("allow: [{{host: {OK}, ports: [{}], raw: true}}]", origin.port())
}

/// Answers each request with its target.
pub fn website() -> Origin {
    Origin::http(|request| Response::ok(request.target.clone()))
}

/// Reads and drops everything.
pub fn sink() -> Origin {
    Origin::raw(|mut conn| drop(io::copy(&mut conn, &mut io::sink())))
}

pub fn hello() -> Vec<u8> {
    Hello::new(OK).bytes()
}

/// A tunnel to an echo origin whose first bytes have passed, so that its decision is in the log.
#[track_caller]
pub fn live_tunnel(proxy: &Proxy, origin: &Origin) -> Conn {
    live_tunnel_on(proxy.client(), OK, origin, "")
}

#[track_caller]
pub fn live_tunnel_on(mut client: Conn, host: &str, origin: &Origin, fields: &str) -> Conn {
    client.connect(&origin.authority(host), fields).assert_status(200);
    client.assert_echoes(Hello::new(host).bytes());
    client
}

/// Sends `bytes` and then FIN while it reads to the end. The proxy may cut either short.
pub fn pump(mut conn: Conn, bytes: &[u8]) -> Vec<u8> {
    let mut socket = conn.socket().try_clone().unwrap();
    thread::scope(|scope| {
        scope
            .spawn(move || socket.write_all(bytes).and_then(|()| socket.shutdown(std::net::Shutdown::Write)));
        conn.rest()
    })
}

/// Calls `work` for each index at once, and collects what it returns.
pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// The control that follows refusals: an allowed request works, and is all that the [`website`] and DNS
/// have seen. The origin accepts in order, so an earlier connection would be counted by now.
#[track_caller]
pub fn assert_nothing_left(proxy: &Proxy, origin: &Origin) {
    assert_eq!(proxy.dns.names(), [""; 0], "a name was looked up");
    assert_eq!(proxy.get(&origin.url(OK, "/control")).assert_status(200).text(), "/control");
    assert_eq!(origin.connections().len(), 1, "the origin was dialled");
    assert_eq!(targets(origin), ["/control"]);
    assert_eq!(proxy.dns.names(), [OK]);
}

pub fn targets(origin: &Origin) -> Vec<String> {
    origin.requests().into_iter().map(|request| request.target).collect()
}

/// The reason of each decision so far.
pub fn reasons(proxy: &Proxy) -> Vec<String> {
    column(&proxy.records(json!({"event": "decision"})), "reason")
}

pub fn column(records: &[Value], field: &str) -> Vec<String> {
    records.iter().map(|record| record[field].as_str().unwrap_or_default().to_owned()).collect()
}

pub fn total(records: &[Value], field: &str) -> u64 {
    records.iter().map(|record| record[field].as_u64().unwrap()).sum()
}

pub fn run_log(proxy: &Proxy, run: &str) -> String {
    without_list(&log::text(&proxy.log_dir().join(format!("{run}.jsonl"))))
}

/// In a store, a run's one chain is followed by the list of its chains.
pub fn without_list(text: &str) -> String {
    text.split_inclusive('\n').filter(|line| !line.contains(r#""action":"chain_list""#)).collect()
}

/// Makes it likely that the proxy reads the last write by itself. No test's outcome depends on that.
pub fn let_it_arrive() {
    thread::sleep(std::time::Duration::from_millis(1));
}

/// A proxy that splices, then one that copies.
pub fn both_relays(policy: &str) -> impl Iterator<Item = Proxy> + use<> {
    let policy = policy.to_owned();
    [setup(&policy), setup(&policy).env("OUTGATE_SPLICE", "off")].into_iter().map(Setup::start)
}

/// A client at another loopback address.
#[track_caller]
pub fn client_at(source: &str, listener: std::net::SocketAddr) -> Conn {
    Conn::open_from(source.parse().unwrap(), listener)
}

/// Starts a run, and opens a [`live_tunnel`] in it.
#[track_caller]
pub fn run_with_tunnel(proxy: &Proxy, origin: &Origin, request: Value) -> (StartedRun, Conn) {
    let run = proxy.start_run(request);
    let tunnel = live_tunnel_on(proxy.client(), OK, origin, &run.authorization());
    (run, tunnel)
}

/// Sends a hello and more through a tunnel, `size` bytes in all, if the proxy lets it.
pub fn upload(proxy: &Proxy, origin: &Origin, host: &str, fields: &str, size: usize) {
    let mut tunnel = proxy.client();
    if tunnel.connect(&origin.authority(host), fields).status == 200 {
        let mut payload = Hello::new(host).bytes();
        payload.resize(size, 0);
        pump(tunnel, &payload);
    }
}

/// All that `origin` has received, once its `connections` have ended.
#[track_caller]
pub fn arrived(origin: &Origin, connections: usize) -> usize {
    origin.finished(connections).iter().map(|seen| seen.bytes_in as usize).sum()
}
