//! Getting into a lab, and furnishing it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::super::{OUTGATE, Run, write};
use super::{
    DNS_V4, HOST_V4, HOST_V6, LINK_LOCAL_V4, ORIGIN_V4, ORIGIN_V6, PRIVATE_V4, PRIVATE_V6, SHARED_V4, USER,
    USER_ID, podman,
};

/// Set inside a lab, to its folder.
const INSIDE: &str = "OUTGATE_LAB";

pub enum Output {
    Captured,
    Inherited,
}

/// Outside, runs this program again with `args` in new namespaces. Inside, furnishes them and calls `body`.
#[track_caller]
pub fn enter(programs: &[&str], args: &[String], output: Output, body: impl FnOnce(&Path)) {
    if let Some(dir) = env::var_os(INSIDE).map(PathBuf::from) {
        let outside = fs::read_to_string(dir.join("outside")).unwrap();
        assert!(namespaces().lines().all(|own| !outside.contains(own)), "{INSIDE} is set outside a lab");
        furnish(&dir);
        body(&dir);
        write(dir.join("passed"), "");
        return;
    }

    assert!(rustix::process::geteuid().is_root(), "lab tests need root: see docs/internals/testing.md");
    let needed = ["unshare", "ip", "mount"].iter().chain(programs);
    let missing: Vec<_> = needed.filter(|program| !installed(program)).collect();
    assert!(missing.is_empty(), "this test needs {missing:?}, which .ci/run installs");

    let folder = tempfile::Builder::new().prefix("outgate-lab-").tempdir().unwrap();
    let dir = folder.path();
    fs::set_permissions(dir, fs::Permissions::from_mode(0o755)).unwrap();
    write(dir.join("outside"), namespaces());

    let mut command = Command::new("unshare");
    command.args(["-nmpf", "--kill-child", "--mount-proc"]);
    // A background job ignores SIGINT, and every program in the lab would inherit that.
    command.args(["env", "--default-signal"]);
    // The shell is process 1, and reaps orphans while it waits.
    command.args(["sh", "-c", "\"$@\"; exit $?", "lab"]);
    command.arg(env::current_exe().unwrap()).args(args);
    set_variables(&mut command, dir);
    let status = match output {
        Output::Inherited => command.status().unwrap(),
        Output::Captured => {
            let output = command.output().unwrap();
            print!("{}{}", String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
            output.status
        }
    };
    assert!(status.success() && dir.join("passed").exists(), "failed inside the lab: {status}");
}

fn namespaces() -> String {
    let link = |kind| format!("{}\n", fs::read_link(format!("/proc/self/ns/{kind}")).unwrap().display());
    ["net", "mnt", "pid"].map(link).concat()
}

fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap())
}

/// `program` is a name on `PATH`, or an absolute path.
fn installed(program: &str) -> bool {
    env::split_paths(&search_path()).any(|folder| folder.join(program).exists())
}

/// Leaves out the caller's proxies, mirrors and credentials, but keeps its toolchains within reach.
fn set_variables(command: &mut Command, dir: &Path) {
    let kept = |name: &str| ["OUTGATE_", "RUST_", "RUSTUP_", "JAVA_HOME"].iter().any(|p| name.starts_with(p));
    command.env_clear();
    command.env("RUSTUP_HOME", env::home_dir().unwrap_or_default().join(".rustup"));
    command.envs(env::vars().filter(|(name, _)| kept(name)));
    command.env("PATH", format!("{}:{}", dir.join("bin").display(), search_path()));
    command.env("HOME", dir.join("home/root")).env("LANG", "C.UTF-8").env(INSIDE, dir);
    command.envs(podman::variables(&dir.join("podman")));
}

fn furnish(dir: &Path) {
    let extended = |file: &str, line: String| fs::read_to_string(file).unwrap() + &line + "\n";
    let home = dir.join("home").join(USER);
    let account = format!("{USER}:x:{USER_ID}:{USER_ID}::{}:/bin/sh", home.display());
    write(dir.join("etc/passwd"), extended("/etc/passwd", account));
    write(dir.join("etc/group"), extended("/etc/group", format!("{USER}:x:{USER_ID}:")));
    write(dir.join("etc/subuid"), format!("{USER}:200000:65536\n"));
    write(dir.join("etc/subgid"), format!("{USER}:200000:65536\n"));
    write(dir.join("etc/resolv.conf"), format!("nameserver {DNS_V4}\n"));
    write(dir.join("etc/hosts"), "127.0.0.1 localhost\n::1 localhost\n");
    write(dir.join("bin/outgate"), "");

    let script = format!(
        r#"
        mount --bind "$1" bin/outgate
        mount -t tmpfs -o mode=755 lab /run
        mount -t tmpfs lab /dev/shm
        if [ -d /var/lib/containers ]; then mount -t tmpfs lab /var/lib/containers; fi
        # systemd-resolved links resolv.conf into /run.
        if [ -L /etc/resolv.conf ] && [ ! -e /etc/resolv.conf ]; then
            install -D /dev/null "$(readlink -m /etc/resolv.conf)"
        fi
        for file in etc/*; do
            if [ -e "/$file" ]; then mount --bind "$file" "/$file"; fi
        done
        mount --make-rshared /
        mkdir -p home/root
        install -d -m 700 -o {USER_ID} -g {USER_ID} home/{USER} /run/user/{USER_ID} podman-user

        # The link's own address would become valid a second later, and Chromium gives up when the network changes.
        echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad
        ip netns add world
        ip -batch - <<END
            link set lo up
            link add uplink type veth peer name downlink netns world
            address add {HOST_V4}/24 dev uplink
            address add {HOST_V6}/64 dev uplink nodad
            link set uplink up
            route add default via 11.0.0.2
            route add ::/0 via 2a0e:0:0:1::2
END
        ip -netns world -batch - <<END
            link set lo up
            address add 11.0.0.2/24 dev downlink
            address add 2a0e:0:0:1::2/64 dev downlink nodad
            link set downlink up
            address add {ORIGIN_V4}/24 dev lo
            address add {ORIGIN_V6}/128 dev lo nodad
            address add {PRIVATE_V4}/32 dev lo
            address add {PRIVATE_V6}/128 dev lo nodad
            address add {SHARED_V4}/32 dev lo
            address add {LINK_LOCAL_V4}/32 dev lo
            route add 10.0.0.0/8 via {HOST_V4}
END
        "#
    );
    Command::new("sh").args(["-ec", &script, "furnish", OUTGATE]).current_dir(dir).run().success();
}
