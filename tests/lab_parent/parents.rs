//! Real parent proxies, each on a private address in the world, and each with a login.

use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Stdio};

use crate::support::lab::{self, Lab, PRIVATE_V4};
use crate::support::*;

pub const PASSWORD: &str = "canary-5d1e";
pub const NAME: &str = "proxy.corp.example.test";
pub const PORT: u16 = 3128;
/// The root of a parent that opens TLS, in the lab's folder.
pub const ROOT: &str = "parent/root.pem";

/// The lab's end ends it too.
pub struct Parent {
    _process: Child,
}

/// As Debian ships it, it opens tunnels to port 443 only.
pub fn squid(lab: &Lab) -> Parent {
    start_squid(lab, "squid", "", "")
}

pub fn squid_that_opens_tls(lab: &Lab) -> Parent {
    let unpacked = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("lab-squid");
    assert!(unpacked.is_dir(), "this test needs Squid with OpenSSL in {unpacked:?}, which .ci/run installs");
    lab.sh(&format!(
        "mkdir -p parent openssl; mount --bind -o ro {unpacked:?} openssl
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj '/CN=Corporate root' \
             -addext keyUsage=keyCertSign -keyout parent/root.key -out {ROOT}"
    ))
    .success();
    let (usr, folder) = (lab.path("openssl/usr"), lab.path("parent"));
    let (usr, folder) = (usr.display(), folder.display());
    let more = format!(
        "sslcrtd_program {usr}/lib/squid/security_file_certgen
         sslcrtd_children 1 startup=1
         tls_outgoing_options cafile={}
         ssl_bump stare all
         ssl_bump bump all",
        lab.ca_file()
    );
    let options = format!("ssl-bump tls-cert={folder}/root.pem tls-key={folder}/root.key");
    start_squid(lab, &format!("{usr}/sbin/squid"), &options, &more)
}

pub fn tinyproxy(lab: &Lab) -> Parent {
    let config = format!("Listen {PRIVATE_V4}\nPort {PORT}\nConnectPort 443\nBasicAuth svc {PASSWORD}\n");
    start(lab, "tinyproxy", "-d -c config", &config)
}

fn start_squid(lab: &Lab, program: &str, port_options: &str, more: &str) -> Parent {
    lab.sh(&format!("mkdir -p parent; echo \"svc:$(openssl passwd -apr1 {PASSWORD})\" > parent/users"))
        .success();
    let folder = lab.path("parent");
    let folder = folder.display();
    let config = format!(
        "http_port {PRIVATE_V4}:{PORT} {port_options}
         auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/users
         acl known proxy_auth REQUIRED
         acl tls port 443
         http_access deny CONNECT !tls
         http_access allow known
         http_access deny all
         access_log none
         cache_log {folder}/messages
         cache deny all
         pinger_enable off
         pid_filename none
         visible_hostname parent
         {more}\n"
    );
    start(lab, program, &format!("-N -f {folder}/config"), &config)
}

fn start(lab: &Lab, program: &str, arguments: &str, config: &str) -> Parent {
    lab.write("parent/config", config);
    lab.give_to_user(lab.path("parent"));
    lab.dns.set(NAME, &[PRIVATE_V4]);
    let mut command = lab.as_user(program);
    command.args(arguments.split(' ')).current_dir(lab.path("parent")).stdout(Stdio::null());
    let mut process =
        lab::in_namespace("world", || command.env("PATH", "/usr/sbin:/usr/bin").spawn().unwrap());
    wait_until("the parent to listen", || {
        assert_eq!(process.try_wait().unwrap(), None, "{}", log::text(&lab.path("parent/messages")));
        TcpStream::connect((PRIVATE_V4, PORT)).is_ok()
    });
    Parent { _process: process }
}
