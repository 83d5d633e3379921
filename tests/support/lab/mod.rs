//! A sealed network for tests that need root, real clients or public-looking addresses.
//!
//! [`run`] starts the calling test again inside fresh network, mount and PID namespaces, so nothing can
//! leave it and nothing outlives it.
//!
//! ```ignore
//! #[test]
//! #[ignore = "lab"]
//! fn curl_fetches() {
//!     lab::run(&["curl"], |lab| {
//!         let origin = lab.https("ok.example.test", |_| Response::ok("hello"));
//!         let proxy = lab.proxy("environments: {default: {allow: [ok.example.test]}}").start();
//!         lab.sh(&format!("curl -sS --cacert {} -x {} https://ok.example.test/", lab.ca_file(), proxy.url()))
//!             .success()
//!             .says("hello");
//!         assert_eq!(origin.requests().len(), 1);
//!     });
//! }
//! ```
//!
//! ```text
//! the host: the test, outgate, clients                the world: lab.in_world(…)
//!   uplink 11.0.0.1, 2a0e:0:0:1::1  ---- veth ----  11.0.0.2, 2a0e:0:0:1::2 (the host's default routes)
//!                                                   origins   11.1.0.0/24, 2a0e:0:0:2::1
//!                                                   DNS       11.1.0.53 (in /etc/resolv.conf)
//!                                                   canaries  private, shared and link-local addresses
//! ```
//!
//! The world drops packets for any other address, and routes 10.0.0.0/8 back to the host. `/run` and
//! `/dev/shm` are empty, the variables are few, and `HOME` is a new folder.

pub mod browser;
pub mod engine;
pub mod mirror;
mod namespaces;
mod podman;
pub mod registries;

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::{env, fs, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

pub use self::podman::PODMAN;
use super::proxy::Setup;
use super::{Ca, Dns, Origin, Proxy, Ran, Request, Response, Run, write};

pub const HOST_V4: &str = "11.0.0.1";
pub const HOST_V6: &str = "2a0e:0:0:1::1";
/// Addresses for origins in the world. [`Lab::name`] hands out more.
pub const ORIGIN_V4: &str = "11.1.0.1";
pub const ORIGIN_V6: &str = "2a0e:0:0:2::1";
pub const DNS_V4: &str = "11.1.0.53";
/// Inside addresses that the host can reach, and that a guard must keep a client from.
pub const PRIVATE_V4: &str = "10.200.0.1";
pub const PRIVATE_V6: &str = "fd00:200::1";
pub const SHARED_V4: &str = "100.64.0.9";
pub const LINK_LOCAL_V4: &str = "169.254.7.7";
/// A public-looking address at which nothing ever answers.
pub const SILENT_V4: &str = "11.2.0.1";
pub const SILENT_V6: &str = "2a0e:0:0:3::1";

/// The account without privileges, which exists only in the lab. It has subordinate ids.
pub const USER: &str = "labuser";
pub const USER_ID: u32 = 4242;

/// Debian's bundle of trusted certificates.
pub const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

pub struct Lab {
    /// The server in `/etc/resolv.conf`.
    pub dns: Arc<Dns>,
    /// Signs the certificates of [`Lab::https`]. See [`Lab::ca_file`].
    pub ca: Ca,
    dir: PathBuf,
    next_address: AtomicU8,
}

/// Runs `test` in a lab of its own, and fails by name if one of `programs` is missing.
///
/// Call it once, as the whole body of a `#[test]`: the code before it runs outside the lab too.
#[track_caller]
pub fn run(programs: &[&str], test: impl FnOnce(&Lab)) {
    let name = thread::current().name().expect("a test's thread has its name").to_owned();
    let args = [&name, "--exact", "--include-ignored", "--nocapture"].map(String::from);
    namespaces::enter(programs, &args, namespaces::Output::Captured, |dir| test(&Lab::new(dir)));
}

/// As [`run`], for the `main` of a benchmark. Output appears as it is written.
#[track_caller]
pub fn main(programs: &[&str], body: impl FnOnce(&Lab)) {
    let args: Vec<_> = env::args().skip(1).collect();
    namespaces::enter(programs, &args, namespaces::Output::Inherited, |dir| body(&Lab::new(dir)));
}

/// Calls `work` on a thread in the named network namespace, one made with `ip netns add`. Sockets,
/// threads and programs that it starts stay there.
pub fn in_namespace<T: Send>(name: &str, work: impl FnOnce() -> T + Send) -> T {
    let namespace = File::open(Path::new("/run/netns").join(name)).unwrap();
    let inside = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        work()
    };
    thread::scope(|scope| scope.spawn(inside).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Lab {
    fn new(dir: &Path) -> Self {
        podman::configure(dir);
        let dns = in_namespace("world", || Dns::bind(&format!("{DNS_V4}:53")).unwrap());
        let ca = Ca::generate();
        write(dir.join("ca.pem"), ca.pem());
        Self { dns: Arc::new(dns), ca, dir: dir.to_owned(), next_address: AtomicU8::new(100) }
    }

    /// A path in the lab's folder, which everyone may read. Commands start in that folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Writes a file in the lab's folder.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        write(self.path(name), content)
    }

    /// The path of the CA's certificate.
    pub fn ca_file(&self) -> String {
        self.path("ca.pem").display().to_string()
    }

    /// Makes the lab's CA the only certificate in [`SYSTEM_ROOTS`].
    pub fn trust_ca(&self) {
        self.sh(&format!("mount --bind ca.pem {SYSTEM_ROOTS}")).success();
    }

    /// The binary under test, where [`USER`] can run it too. It is also first on `PATH`.
    pub fn outgate(&self) -> PathBuf {
        self.path("bin/outgate")
    }

    pub fn put_on_path(&self, program: &Path) {
        std::os::unix::fs::symlink(program, self.path("bin").join(program.file_name().unwrap())).unwrap();
    }

    pub fn in_world<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        in_namespace("world", work)
    }

    /// Gives `host` a new address in the world, and returns it.
    pub fn name(&self, host: &str) -> IpAddr {
        let address = Ipv4Addr::new(11, 1, 0, self.next_address.fetch_add(1, Ordering::Relaxed));
        self.dns.set(host, &[address]);
        address.into()
    }

    /// Serves `http://HOST/` in the world.
    pub fn http(&self, host: &str, respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Origin {
        let address = SocketAddr::new(self.name(host), 80);
        self.in_world(|| Origin::at(address).http(respond))
    }

    /// Serves `https://HOST/` in the world.
    pub fn https(
        &self,
        host: &str,
        respond: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Origin {
        let address = SocketAddr::new(self.name(host), 443);
        self.in_world(|| Origin::at(address).tls(&self.ca, &[host]).http(respond))
    }

    /// An echo server on one of the world's addresses, whose `connections()` show whether anyone came.
    pub fn canary(&self, address: &str, port: u16) -> Origin {
        self.in_world(|| Origin::at(SocketAddr::new(address.parse().unwrap(), port)).echo())
    }

    /// As [`Proxy::with`], on the lab's DNS, and with the lab's CA beside the policy as `lab-ca.pem`.
    pub fn proxy(&self, policy: &str) -> Setup {
        Proxy::with(policy).dns(&self.dns).file("lab-ca.pem", self.ca.pem())
    }

    /// Runs a shell script as root. It stops at the first command that fails.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Ran {
        Command::new("sh").args(["-ec", script]).current_dir(&self.dir).run()
    }

    /// A command for [`USER`], which starts in [`Lab::user_home`].
    pub fn as_user(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.uid(USER_ID).gid(USER_ID).current_dir(self.user_home());
        command.env("HOME", self.user_home()).env("USER", USER).env("LOGNAME", USER);
        command.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", self.path("bin").display()));
        command.env("XDG_RUNTIME_DIR", format!("/run/user/{USER_ID}"));
        command.envs(podman::variables(&self.path("podman-user")));
        command
    }

    pub fn user_home(&self) -> PathBuf {
        self.path("home").join(USER)
    }

    /// Gives a file or a whole folder to [`USER`].
    pub fn give_to_user(&self, path: impl AsRef<Path>) {
        Command::new("chown")
            .args(["-R", &format!("{USER_ID}:{USER_ID}")])
            .arg(path.as_ref())
            .run()
            .success();
    }

    /// Replaces the text of the lab's `/etc/resolv.conf`.
    pub fn set_resolv_conf(&self, text: &str) {
        fs::write(self.path("etc/resolv.conf"), text).unwrap();
    }
}
