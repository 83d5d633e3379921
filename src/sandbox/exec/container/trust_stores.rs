//! Shows the container's clients its roots, by copying files over the image's stores. They are not mounted,
//! since a package manager must be able to replace them.

use std::fs::{File, Permissions};
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::sandbox::exec::job::Mount;
use crate::sandbox::exec::trust::{self, Roots};

pub const FOLDER: &str = "/etc/outgate";
pub const APT_CONFIG: &str = "/etc/outgate/apt.conf";
/// The name in the run's temporary folder of what is mounted as Node's bundle.
pub const NODE_SOURCE: &str = "node-bundle.pem";

/// What Debian's and Alpine's, Fedora's, SUSE's and Arch's tools rebuild the stores from.
const ANCHORS: [&str; 4] = [
    "/usr/local/share/ca-certificates/outgate.crt",
    "/etc/pki/ca-trust/source/anchors/outgate.crt",
    "/etc/pki/trust/anchors/outgate.crt",
    "/etc/ca-certificates/trust-source/anchors/outgate.crt",
];
const MAX_IMAGE_BUNDLE: u64 = 4 << 20;

/// An empty file in `scratch`, for Node's roots once they are known. Every run has it, and a copy would cost
/// each one a further call of Podman.
pub fn node_volume(scratch: &Path) -> io::Result<Mount> {
    let source = scratch.join(NODE_SOURCE);
    File::create(&source)?.set_permissions(Permissions::from_mode(0o644))?;
    Ok(Mount { source, destination: trust::NODE_BUNDLE.into(), writable: false, is_home: false })
}

/// A tar archive to unpack at the root of the container whose first process is `pid`. It has no entries for
/// folders, so that the image's folders and links stay as they are.
pub fn archive(roots: &Roots, pid: i32) -> io::Result<File> {
    let mut archive = tar::Builder::new(tempfile::tempfile()?);
    let mut add = |path: &str, bytes: &[u8]| {
        let mut header = tar::Header::new_ustar();
        header.set_mode(0o644);
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, path.trim_start_matches('/'), bytes)
    };
    let bundle = format!("{FOLDER}/{}", trust::BUNDLE);
    add(&bundle, &roots.bundle())?;
    add(APT_CONFIG, format!("Acquire::https::CAInfo \"{bundle}\";\n").as_bytes())?;
    if roots.replaces_stores {
        let replaced =
            trust::SYSTEM_BUNDLES.iter().find_map(|path| read_from_image(pid, Path::new(path)).ok());
        let stores = roots.stores(&replaced.unwrap_or_default());
        let added = roots.added();
        add(&format!("{FOLDER}/{}", trust::JAVA_STORE), &stores.java)?;
        trust::SYSTEM_BUNDLES.iter().try_for_each(|path| add(path, &stores.system))?;
        trust::SYSTEM_JAVA_STORES.iter().try_for_each(|path| add(path, &stores.java))?;
        ANCHORS.iter().try_for_each(|path| add(path, &added))?;
        for folder in trust::BROWSER_FOLDERS {
            add(&format!("{folder}/{}", trust::BROWSER_POLICY), &stores.browser)?;
        }
    }
    let mut file = archive.into_inner()?;
    file.rewind().map(|()| file)
}

/// The image chose its links and its devices, so only a plain file of its own is opened for reading.
fn read_from_image(pid: i32, path: &Path) -> io::Result<Vec<u8>> {
    let root = File::open(format!("/proc/{pid}/root"))?;
    let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV;
    let found = File::from(openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), within)?);
    let mut bytes = Vec::new();
    if found.metadata()?.is_file() {
        File::open(format!("/proc/self/fd/{}", found.as_raw_fd()))?
            .take(MAX_IMAGE_BUNDLE)
            .read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
