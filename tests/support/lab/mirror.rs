//! Mirrors of real packages in the lab's world, and jobs that use them. `.ci/mirror.py` saves the packages.
//!
//! ```ignore
//! lab::run(mirror::PROGRAMS, |lab| {
//!     let mirror = Mirror::start(lab);
//!     mirror.project("npm").exec("--preset developer", "npm ci").run().success();
//!     assert!(mirror.served().len() > 200);
//! });
//! ```
//!
//! The lab user's own settings name the mirrors of npm, PyPI, Cargo and apt. The others stand under their real names.

use std::cell::Cell;
use std::fs;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::{Value, json};

use super::super::{Link, Run, dedent, log, wait_until, write};
use super::registries::{self, Registry};
use super::{Lab, SYSTEM_ROOTS, USER_ID};

/// What [`Mirror::start`] needs, and the managers that outgate asks for their registries.
pub const PROGRAMS: &[&str] = &["nginx", "npm", "node", "/usr/bin/pip", "apt-get", "dpkg-deb"];

pub const NPM: &str = "npm.example.test";
pub const PYPI: &str = "pip.example.test";
pub const PYPI_FILES: &str = "pip-files.example.test";
pub const CARGO: &str = "cargo.example.test";
pub const CARGO_FILES: &str = "cargo-files.example.test";

/// The names of each server, its folder among the saved packages, and its directives for nginx.
const SERVERS: [(&[&str], &str, &str); 8] = [
    (
        &[NPM],
        "npm",
        "location /-/npm/v1/security/ { default_type application/json; return 200 '{}'; }
         location ~ \\.tgz$ { try_files /files$uri =404; }
         location / { rewrite ^ /$npm_form$uri.json last; }
         location /full/ { internal; types {} default_type application/json; }
         location /short/ { internal; types {} default_type application/vnd.npm.install-v1+json; }",
    ),
    (
        &[PYPI],
        "pypi",
        "types { application/vnd.pypi.simple.v1+json json; text/html html; }
         location /simple/ { try_files ${uri}index.$pypi_form =404; }",
    ),
    (&[PYPI_FILES], "pypi/files", ""),
    (&[CARGO], "cargo/index", ""),
    (&[CARGO_FILES], "cargo/files", ""),
    (&["proxy.golang.org"], "go", ""),
    (&["repo.maven.apache.org", "repo1.maven.org"], "maven", ""),
    (&["rubygems.org", "index.rubygems.org"], "gems", "etag off; add_header ETag $gem_etag;"),
];

pub struct Mirror<'a> {
    lab: &'a Lab,
    nginx: Child,
    address: IpAddr,
    projects: Cell<u32>,
    _apt: Registry,
}

/// A working folder of the lab's user, with empty caches of its own.
pub struct Project<'a> {
    lab: &'a Lab,
    /// It holds `work` and `log`.
    base: PathBuf,
}

impl<'a> Mirror<'a> {
    /// It also puts cargo, pnpm, Yarn and uv on everyone's `PATH`, and makes the lab's CA the system's only root.
    pub fn start(lab: &'a Lab) -> Self {
        furnish(lab);
        let apt = registries::apt_with(lab, "hello");
        write_settings(lab);

        let address = name_hosts(lab);
        let (certificate, key) = lab.ca.issue(&hosts());
        lab.write("nginx/certificate.pem", certificate);
        lab.write("nginx/key.pem", key);
        let mut nginx = Command::new("nginx");
        nginx.arg("-p").arg(lab.path("nginx")).args(["-e", "stderr", "-c"]);
        nginx.arg(lab.write("nginx/nginx.conf", nginx_config(lab, address)));
        let nginx = lab.in_world(|| nginx.spawn().unwrap());
        wait_until("nginx to listen", || TcpStream::connect((address, 443)).is_ok());
        Self { lab, nginx, address, projects: Cell::new(0), _apt: apt }
    }

    /// From now on its names lead through the link that this gives. A TCP handshake is not delayed.
    pub fn move_away(&self, round_trip: Duration) -> Link {
        let front = SocketAddr::new(name_hosts(self.lab), 443);
        let server = SocketAddr::new(self.address, 443);
        self.lab.in_world(|| Link::at(front, server, round_trip))
    }

    /// A copy of the saved project `npm`, `python`, `science` or `cargo`.
    pub fn project(&self, saved: &str) -> Project<'a> {
        let project = self.empty_project();
        let source = self.lab.path("packages/projects").join(saved).join(".");
        Command::new("cp").arg("-rL").arg(source).arg(project.path("")).run().success();
        self.lab.give_to_user(&project.base);
        project
    }

    pub fn empty_project(&self) -> Project<'a> {
        let number = self.projects.replace(self.projects.get() + 1);
        let base = self.lab.user_home().join(format!("project-{number}"));
        fs::create_dir_all(base.join("work")).unwrap();
        self.lab.give_to_user(&base);
        Project { lab: self.lab, base }
    }

    /// Adds a file to those that `.ci/mirror.py` saved.
    pub fn publish(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.lab.path("packages").join(path);
        assert!(!path.exists(), "{} is a link to a file that other tests use", path.display());
        write(path, content);
    }

    /// What nginx has served whole since the last call, each as `HOST/PATH`.
    pub fn served(&self) -> Vec<String> {
        let path = self.lab.path("nginx/access.log");
        let text = fs::read_to_string(&path).unwrap();
        fs::write(path, "").unwrap();
        text.lines().filter_map(|line| line.strip_prefix("GET 200 ")).map(String::from).collect()
    }
}

impl Drop for Mirror<'_> {
    fn drop(&mut self) {
        self.nginx.kill().ok();
        self.nginx.wait().ok();
    }
}

impl Project<'_> {
    pub fn path(&self, name: &str) -> PathBuf {
        self.base.join("work").join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        write(self.path(name), dedent(content));
        self.lab.give_to_user(&self.base);
    }

    /// A script that runs without outgate.
    pub fn direct(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-ec", &with_empty_caches(script)]);
        command
    }

    /// `outgate exec FLAGS -- sh -ec SCRIPT`, with the lab's toolchains in sight.
    pub fn exec(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command("outgate");
        command.arg("exec").args(flags.split_whitespace()).arg("--log-dir").arg(self.base.join("log"));
        command.arg("--read").arg(self.lab.path("tools"));
        command.args(["--", "sh", "-ec", &with_empty_caches(script)]);
        command
    }

    /// The records of this project's runs that match `pattern`.
    pub fn records(&self, pattern: Value) -> Vec<Value> {
        log::records(&self.base.join("log"), &pattern)
    }

    /// Its refusals, but for background calls.
    pub fn refusals(&self) -> Vec<Value> {
        let mut refusals = self.records(json!({"verdict": "deny"}));
        refusals.retain(|refusal| refusal["reason"] != "BACKGROUND_CALL");
        refusals
    }

    /// Removes what its runs have left, and waits until outgate has removed its part.
    pub fn remove(self) {
        fs::remove_dir_all(self.path("")).unwrap();
        self.lab.as_user("sh").args(["-c", "rm -rf .caches-*"]).run().success();
        let scratch = format!("/var/tmp/outgate-scratch-{USER_ID}");
        wait_until("the scratch space to go", || fs::read_dir(&scratch).into_iter().flatten().count() == 0);
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.lab.as_user(program);
        command.current_dir(self.path(""));
        // These clients carry roots of their own, and take the system's only when told to.
        command.envs(["NODE_EXTRA_CA_CERTS", "PIP_CERT", "SSL_CERT_FILE"].map(|name| (name, SYSTEM_ROOTS)));
        command
    }
}

fn hosts() -> Vec<&'static str> {
    SERVERS.iter().flat_map(|(names, ..)| names.iter().copied()).collect()
}

/// Gives all the mirror's hosts one new address, and returns it.
fn name_hosts(lab: &Lab) -> IpAddr {
    let address = lab.name(NPM);
    hosts().iter().for_each(|host| lab.dns.set(host, &[address]));
    address
}

/// The caches are in the home, as a user's are. Cargo's lies beside its settings, so those are copied.
fn with_empty_caches(script: &str) -> String {
    let caches = r#"
        caches=$(mktemp -d "$HOME/.caches-XXXXXX")
        cp "${CARGO_HOME:-$HOME/.cargo}/config.toml" "$caches"
        export CARGO_HOME=$caches XDG_CACHE_HOME=$caches XDG_DATA_HOME=$caches npm_config_cache=$caches/npm
    "#;
    dedent(caches) + &dedent(script)
}

fn furnish(lab: &Lab) {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    assert!(
        target.join("lab-packages/stamp").exists(),
        "this test needs the packages that .ci/install saves"
    );
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap().display();
    let target = target.display();
    lab.sh(&format!(
        r#"
        show() {{ mkdir -p "$2"; mount --bind -o ro "$1" "$2"; }}
        cp -rs '{target}/lab-packages' packages
        show '{toolchain}' tools/rust
        show '{target}/lab-programs/bin' tools/uv
        show '{target}/lab-node/node_modules/pnpm' tools/pnpm
        show '{target}/lab-packages/yarn/node_modules/yarn' tools/yarn
        ln -s ../tools/rust/bin/cargo ../tools/rust/bin/rustc ../tools/uv/uv ../tools/yarn/bin/yarn bin
        ln -s ../tools/pnpm/bin/pnpm.cjs bin/pnpm
        "#
    ))
    .success();
}

/// The machine's own settings for npm, pip and apt name hosts that the lab lacks, so they are covered.
fn write_settings(lab: &Lab) {
    let settings = [
        (".npmrc", format!("registry=https://{NPM}/\nupdate-notifier=false\n")),
        (".yarnrc", format!("registry \"https://{NPM}/\"\ndisable-self-update-check true\n")),
        (
            ".config/pip/pip.conf",
            format!("[global]\nindex-url = https://{PYPI}/simple/\ndisable-pip-version-check = true\n"),
        ),
        (".config/uv/uv.toml", format!("[[index]]\nurl = 'https://{PYPI}/simple/'\ndefault = true\n")),
        (
            ".cargo/config.toml",
            format!(
                "source.crates-io.replace-with = 'lab'\nsource.lab.registry = 'sparse+https://{CARGO}/'\n"
            ),
        ),
    ];
    for (name, text) in settings {
        write(lab.user_home().join(name), text);
    }
    lab.give_to_user(lab.user_home());
    lab.write("empty", "");
    lab.write("etc-apt/sources.list", registries::APT_SOURCE);
    lab.sh("mkdir etc-apt/apt.conf.d etc-apt/preferences.d; mount --bind etc-apt /etc/apt
            for file in /etc/pip.conf /etc/npmrc /usr/etc/npmrc; do [ ! -f $file ] || mount --bind empty $file; done")
        .success();
}

fn nginx_config(lab: &Lab, address: IpAddr) -> String {
    let packages = lab.path("packages").display().to_string();
    let servers = SERVERS.map(|(names, folder, directives)| {
        let names = names.join(" ");
        format!("server {{ listen {address}:443 ssl http2; server_name {names}; root {packages}/{folder}; {directives} }}")
    });
    format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
         http {{
             log_format served '$request_method $status $host$request_uri'; access_log access.log served;
             ssl_certificate certificate.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3;
             default_type application/octet-stream; gzip_static on; gzip_vary on;
             map $http_accept $npm_form {{ ~vnd.npm.install-v1 short; default full; }}
             map $http_accept $pypi_form {{ ~vnd.pypi.simple.v1.json json; default html; }}
             map $uri $gem_etag {{ include {packages}/gems/etags; }}
             {}
         }}",
        servers.join("\n")
    )
}
