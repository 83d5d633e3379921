//! Package registries and a git forge in the lab's world, each with one tiny package made on the spot.
//!
//! ```ignore
//! lab::run(registries::NPM, |lab| {
//!     let npm = registries::npm(lab);
//!     lab.as_user("outgate").args(["exec", "--allow", npm.hosts[0], "--", "sh", "-ec", &npm.script]).run()
//!         .success()
//!         .says(registries::GREETING);
//! });
//! ```
//!
//! Each function also makes the lab's CA the system's only root. Variables that name other roots still win.

use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use aws_lc_rs::digest::{SHA256, SHA512, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::super::{Origin, Request, Response, dedent};
use super::{Lab, SYSTEM_ROOTS};

/// What every script prints once it has its package, which is called `lab-hello` unless a `_with` function names it.
pub const GREETING: &str = "hello from the lab";

/// The programs that each registry and its script need.
pub const APT: &[&str] = &["apt-get", "dpkg-deb"];
pub const PIP: &[&str] = &["/usr/bin/python3", "/usr/bin/pip"];
pub const NPM: &[&str] = &["npm", "node", "tar"];
pub const CARGO: &[&str] = &["tar"];
pub const GIT: &[&str] = &["git"];

/// A line for `sources.list`. The package holds `/usr/share/lab-hello/greeting`.
pub const APT_SOURCE: &str = "deb [trusted=yes] http://apt.example.test/ ./";

pub struct Registry {
    /// Every host that a client needs, the one that it asks first at the front.
    pub hosts: Vec<&'static str>,
    /// The server of each host.
    pub origins: Vec<Origin>,
    /// For `sh -ec`, as any user: fetches the package with the real client and prints [`GREETING`]. It
    /// writes only below the working folder, and leaves the proxy to the usual variables.
    pub script: String,
}

impl Registry {
    /// What the origins were asked, as `METHOD /path`.
    pub fn requests(&self) -> Vec<String> {
        let requests = self.origins.iter().flat_map(Origin::requests);
        requests.map(|request| format!("{} {}", request.method, request.path())).collect()
    }
}

/// `http://apt.example.test/`: see [`APT_SOURCE`].
pub fn apt(lab: &Lab) -> Registry {
    apt_with(lab, "lab-hello")
}

pub fn apt_with(lab: &Lab, name: &str) -> Registry {
    let control = format!(
        "Package: {name}\nVersion: 1.0\nArchitecture: all\n\
        Maintainer: outgate tests <tests@example.test>\nDescription: a greeting\n"
    );
    lab.write("registries/apt/DEBIAN/control", &control);
    lab.write("registries/apt/usr/share/lab-hello/greeting", format!("{GREETING}\n"));
    let deb = build(lab, "chmod -R go+rX apt && dpkg-deb -Zgzip --build apt apt.deb", "apt.deb");
    let packages =
        format!("{control}Filename: lab-hello.deb\nSize: {}\nSHA256: {}\n", deb.len(), sha256(&deb));
    let release = format!(
        "Date: Thu, 01 Jan 2026 00:00:00 UTC\nSHA256:\n {} {} Packages\n",
        sha256(packages.as_bytes()),
        packages.len()
    );
    let files = [("/Release", release.into()), ("/Packages", packages.into()), ("/lab-hello.deb", deb)];
    let script = format!(
        r#"
        mkdir -p apt/etc/apt/apt.conf.d apt/etc/apt/preferences.d apt/var/lib/apt/lists apt/var/cache/apt
        echo '{APT_SOURCE}' > apt/etc/apt/sources.list
        echo "Dir \"$PWD/apt\"; Dir::State::status \"/dev/null\";" > apt/apt.conf
        export APT_CONFIG="$PWD/apt/apt.conf"
        apt-get --error-on=any update
        apt-get download {name}
        dpkg-deb --fsys-tarfile {name}_1.0_all.deb | tar -xO ./usr/share/lab-hello/greeting
        "#
    );
    registry(lab, [("apt.example.test", lab.http("apt.example.test", serve(files)))], &script)
}

/// `https://pip.example.test/simple/`, with its files on `pip-files.example.test`.
pub fn pip(lab: &Lab) -> Registry {
    pip_with(lab, "lab-hello")
}

pub fn pip_with(lab: &Lab, name: &str) -> Registry {
    let stem = format!("{}-1.0", name.replace('-', "_"));
    let (file, info) = (format!("/{stem}-py3-none-any.whl"), format!("registries/pip/{stem}.dist-info"));
    lab.write("registries/pip/lab_hello.py", format!("print({GREETING:?})\n"));
    lab.write(&format!("{info}/METADATA"), format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"));
    lab.write(&format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    lab.write(&format!("{info}/RECORD"), "lab_hello.py,,\n");
    let wheel = build(lab, "cd pip && /usr/bin/python3 -m zipfile -c ../pip.whl *", "pip.whl");
    let link = format!("https://pip-files.example.test{file}#sha256={}", sha256(&wheel));
    let page = format!("<!DOCTYPE html><a href=\"{link}\">{}</a>", &file[1..]);
    let script = format!(
        r#"
        export PIP_CERT="${{PIP_CERT:-{SYSTEM_ROOTS}}}" PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
        /usr/bin/pip install --index-url https://pip.example.test/simple/ --target site {name}
        PYTHONPATH=site /usr/bin/python3 -c 'import lab_hello'
        "#
    );
    let index = lab.https("pip.example.test", serve([(&format!("/simple/{name}/"), page.into())]));
    let files = lab.https("pip-files.example.test", serve([(&file, wheel)]));
    registry(lab, [("pip.example.test", index), ("pip-files.example.test", files)], &script)
}

/// `https://npm.example.test/`, which also has the package as `@lab/hello`, and accepts any POST or PUT.
pub fn npm(lab: &Lab) -> Registry {
    npm_with(lab, "lab-hello")
}

pub fn npm_with(lab: &Lab, name: &str) -> Registry {
    const TARBALL: &str = "/lab-hello/-/lab-hello-1.0.0.tgz";
    lab.write("registries/npm/package/package.json", json!({"name": name, "version": "1.0.0"}).to_string());
    lab.write("registries/npm/package/index.js", format!("console.log({GREETING:?});\n"));
    let tarball = build(lab, "tar -C npm -czf npm.tgz package", "npm.tgz");
    let dist = json!({
        "tarball": format!("https://npm.example.test{TARBALL}"),
        "integrity": format!("sha512-{}", BASE64_STANDARD.encode(digest(&SHA512, &tarball))),
    });
    let document = |name: &str| {
        let version = json!({"name": name, "version": "1.0.0", "dist": dist});
        json!({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
            .to_string()
            .into()
    };
    let files = serve([
        (&format!("/{name}"), document(name)),
        ("/@lab%2fhello", document("@lab/hello")),
        (TARBALL, tarball),
    ]);
    let origin = lab.https("npm.example.test", move |request| match request.method.as_str() {
        "POST" | "PUT" => Response::ok("{}").with("Content-Type", "application/json"),
        _ => files(request),
    });
    let script = format!(
        r#"
        export NODE_EXTRA_CA_CERTS="${{NODE_EXTRA_CA_CERTS:-{SYSTEM_ROOTS}}}"
        echo '{{"name": "job", "version": "1.0.0"}}' > package.json
        npm install --registry https://npm.example.test/ --cache npm-cache --no-update-notifier {name}
        node -e 'require("{name}")'
        "#
    );
    registry(lab, [("npm.example.test", origin)], &script)
}

/// `sparse+https://cargo.example.test/`, with its files on `cargo-files.example.test`. It also puts
/// `cargo` and `rustc` on everyone's `PATH`.
pub fn cargo(lab: &Lab) -> Registry {
    cargo_with(lab, "lab-hello")
}

pub fn cargo_with(lab: &Lab, name: &str) -> Registry {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap().display();
    lab.sh(&format!(
        "mkdir toolchain; mount --bind '{toolchain}' toolchain; ln -s ../toolchain/bin/cargo ../toolchain/bin/rustc bin"
    ))
    .success();

    let source = format!("registries/cargo/{name}-1.0.0");
    lab.write(
        &format!("{source}/Cargo.toml"),
        format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\n"),
    );
    lab.write(&format!("{source}/src/lib.rs"), format!("//! {GREETING}\n"));
    let archive = build(lab, &format!("tar -C cargo -czf cargo.crate {name}-1.0.0"), "cargo.crate");
    let entry = json!({"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256(&archive)});
    let config = json!({"dl": "https://cargo-files.example.test"});
    let index = serve([
        ("/config.json", config.to_string().into()),
        (&format!("/{}/{}/{name}", &name[..2], &name[2..4]), entry.to_string().into()),
    ]);
    let script = r#"
        export CARGO_HOME="$PWD/cargo-home" CARGO_REGISTRIES_LAB_INDEX=sparse+https://cargo.example.test/
        mkdir -p src && : > src/lib.rs
        printf '%s\n' '[package]' 'name = "job"' 'edition = "2021"' '[dependencies]' \
            'lab-hello = { version = "1", registry = "lab" }' > Cargo.toml
        cargo fetch
        cat cargo-home/registry/src/*/lab-hello-1.0.0/src/lib.rs
    "#;
    let index = lab.https("cargo.example.test", index);
    let files = lab.https("cargo-files.example.test", serve([(&format!("/{name}/1.0.0/download"), archive)]));
    registry(
        lab,
        [("cargo.example.test", index), ("cargo-files.example.test", files)],
        &script.replace("lab-hello", name),
    )
}

/// `https://git.example.test/acme/app`, which anyone may clone and push to.
pub fn git(lab: &Lab) -> Registry {
    let origin = lab.https("git.example.test", git_backend(lab, &["acme/app"]));
    let script = "git clone https://git.example.test/acme/app\ncat app/README";
    registry(lab, [("git.example.test", origin)], script)
}

/// A handler that serves `repositories` through `git http-backend`, with or without `.git`. Each is bare,
/// at `registries/git/NAME.git` in the lab's folder, with a README on `main`.
pub fn git_backend(lab: &Lab, repositories: &[&str]) -> impl Fn(&Request) -> Response + Send + Sync + use<> {
    lab.write("registries/seed/README", format!("{GREETING}\n"));
    lab.sh(&format!(
        r#"
        cd registries/seed && git init -q -b main && git add README
        git -c user.name=tests -c user.email=tests@example.test commit -q --allow-empty -m 'Say hello'
        for name in {}; do
            git clone -q --bare . "../git/$name.git"
            git -C "../git/$name.git" config http.receivepack true
        done
        "#,
        repositories.join(" ")
    ))
    .success();
    let root = lab.path("registries/git");
    move |request| git_cgi(&root, request)
}

fn git_cgi(root: &Path, request: &Request) -> Response {
    let header = |name| request.header(name).unwrap_or_default();
    let mut child = Command::new("git")
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REQUEST_METHOD", &request.method),
            ("PATH_INFO", request.path()),
            ("QUERY_STRING", request.target.split_once('?').map_or("", |(_, query)| query)),
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_CONTENT_ENCODING", header("content-encoding")),
            ("GIT_PROTOCOL", header("git-protocol")),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdin, body) = (child.stdin.take().unwrap(), request.body.clone());
    thread::spawn(move || stdin.write_all(&body));

    // CGI output is a response without its status line (RFC 3875, section 6).
    let output = child.wait_with_output().unwrap().stdout;
    let mut output = Cursor::new([b"HTTP/1.1 200 OK\r\n", &output[..]].concat());
    let mut response = Response::read_head(&mut output).unwrap();
    response.read_body(&mut output).unwrap();
    response.status = response.header("status").map_or(200, |status| status[..3].parse().unwrap());
    response.fields.retain(|(name, _)| !["Status", "Content-Length"].contains(&name.as_str()));
    response
}

fn registry<const N: usize>(lab: &Lab, servers: [(&'static str, Origin); N], script: &str) -> Registry {
    lab.trust_ca();
    let (hosts, origins) = servers.into_iter().unzip();
    Registry { hosts, origins, script: dedent(script) }
}

/// Runs `script` in the folder `registries`, and returns the file that it makes there.
fn build(lab: &Lab, script: &str, product: &str) -> Vec<u8> {
    lab.sh(&format!("cd registries; {script}")).success();
    fs::read(lab.path("registries").join(product)).unwrap()
}

fn serve<const N: usize>(
    files: [(&str, Vec<u8>); N],
) -> impl Fn(&Request) -> Response + Send + Sync + use<N> {
    let files = files.map(|(path, content)| (path.to_owned(), content));
    move |request| {
        // apt asks a flat repository for `/./Release`.
        let wanted = request.path().replace("/./", "/");
        let Some((path, content)) = files.iter().find(|(path, _)| path.eq_ignore_ascii_case(&wanted)) else {
            return Response::new(404, "{}");
        };
        let kind = if path.ends_with('/') { "text/html" } else { "application/octet-stream" };
        Response::ok(content.clone()).with("Content-Type", kind)
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
