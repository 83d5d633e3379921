//! Builds the sandbox's view of the files, in init's own mount namespace.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NODEV as NODEV, MOUNT_ATTR_NOSUID as NOSUID, MOUNT_ATTR_RDONLY as RDONLY};
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::plan::{OWN_FOLDER, Plan};
use super::staging::Staging;
use super::streams;
use super::tree::{Owner, Tree, copy};
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::files::View;
use crate::sandbox::exec::sys::restrict_mounts;
use crate::sandbox::exec::terminal::Streams;

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

const PINS: &str = "/dev/outgate/pins";

const PROC_REMEDY: &str = "The kernel allows that only where /proc is in full view, which it is not in most \
    containers. There, use the set-up in docs/guides/deploy.md";

/// What goes at a path.
enum Entry<'a> {
    /// The host's files, or a text that stands in for one.
    Mount(OwnedFd),
    /// One of the sandbox's own folders.
    Folder {
        mount: OwnedFd,
        writable: bool,
    },
    Link(&'a OsStr),
    File {
        text: &'a str,
        replace: bool,
    },
}

/// Builds the sandbox's file system. `add_own_files` may add files to [`OWN_FOLDER`].
pub fn build<T>(plan: &Plan, add_own_files: impl FnOnce() -> io::Result<T>) -> Result<T, Error> {
    // Each mount is held open until all are in place. The command gets the usual limit back.
    let usual = getrlimit(Resource::Nofile);
    let set_limit =
        |limit| setrlimit(Resource::Nofile, limit).context("the limit on open files cannot be set");
    set_limit(Rlimit { current: usual.maximum, ..usual })?;

    // Private, or a disk that the host mounts later would appear here writable.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).context("the mounts cannot be made private")?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    rustix::mount::mount("proc", "/proc", "proc", flags, None)
        .context("a new /proc cannot be mounted")
        .map_err(|error| error.remedy(PROC_REMEDY))?;

    let read_only_folders = place_layers(plan)?;
    let extra =
        add_folders().and_then(|()| add_own_files()).context("the sandbox's own files cannot be made")?;
    for folder in read_only_folders {
        restrict_mounts(folder.as_fd(), RDONLY, false).context("a folder cannot be made read-only")?;
    }
    // The old working folder lies under the new mounts, and must not stay within reach.
    std::env::set_current_dir(&plan.folder).context(format_args!("{:?} cannot be entered", plan.folder))?;
    set_limit(usual)?;
    Ok(extra)
}

/// Returns the folders that are still to be made read-only.
fn place_layers(plan: &Plan) -> Result<Vec<OwnedFd>, Error> {
    let layers = || plan.layers.iter().map(|(path, view)| (Path::new(path), view));
    let root = Path::new("/");
    let root_view = layers().find(|(path, _)| *path == root).map_or(&View::ReadOnly, |(_, view)| view);

    // The host's files are taken hold of first, since what follows covers them or makes them read-only.
    let mut entries: BTreeMap<PathBuf, Entry<'_>> = BTreeMap::new();
    for (path, view) in layers().filter(|(path, _)| *path != root) {
        match share(path, view) {
            // A file that has gone since the host listed its folder.
            Err(error) if error.kind() == io::ErrorKind::NotFound && *view == View::ReadOnly => {}
            shared => entries.extend(
                shared.context(format_args!("{path:?} cannot be shared"))?.map(|entry| (path.into(), entry)),
            ),
        }
    }
    let devices = devices(plan).context("the devices cannot be shared")?;
    entries.extend(devices.into_iter().map(|(path, entry)| (path.into(), entry)));
    entries.extend(kernel_settings().context("/proc cannot be made read-only")?);
    for (number, pin) in plan.pins.iter().map(Path::new).enumerate() {
        entries
            .extend(pin_entries(pin, number).context(format_args!("{pin:?} cannot be kept in its place"))?);
    }
    let scratch = plan.scratch.as_ref().map(|folder| copy(Path::new(folder), NOSUID | NODEV)).transpose();
    let scratch = scratch.context("the scratch folder cannot be shared")?;
    let own: Vec<_> = layers().map(|(path, view)| (path, view, path.metadata().ok())).collect();
    let host = File::open(root).context("the root folder cannot be opened")?;
    let flags = NOSUID | NODEV | if *root_view == View::Writable { 0 } else { RDONLY };
    restrict_mounts(host.as_fd(), flags, true)
        .context("the files cannot be made read-only, which takes Linux 5.12")?;

    let mut staging =
        Staging::mount(scratch, plan.memory_limit).context("a temporary file system cannot be mounted")?;
    for (path, view, found) in own {
        let made = make(path, view, found, &mut staging).context(format_args!("{path:?} cannot be made"))?;
        entries.extend(made.map(|entry| (path.into(), entry)));
    }

    let cover = staging.folder_in_memory(0o755).context("a temporary folder cannot be made")?;

    let mut tree = match entries.remove(root) {
        Some(Entry::Folder { mount, .. }) => {
            Tree::with_new_root(mount).context("the root folder cannot be replaced")?
        }
        _ => Tree::with_host_root(host.into()),
    };
    for (path, entry) in entries {
        let placed = match entry {
            Entry::Mount(mount) => tree.attach(&path, mount, Owner::Host),
            Entry::Folder { mount, writable } => tree.attach(&path, mount, Owner::Sandbox { writable }),
            Entry::Link(target) => tree.link(&path, target),
            Entry::File { text, replace } => tree.file(&path, text, replace),
        };
        placed.context(format_args!("{path:?} cannot be mounted"))?;
    }
    tree.attach(Path::new(PINS), cover, Owner::Sandbox { writable: false })
        .context("the pins cannot be covered")?;
    Ok(tree.into_read_only_folders())
}

/// The kernel refuses to rename or remove what is a mount point anywhere in the namespace. So `pin` is made one in
/// a second copy of its folder, out of sight. In the copy that the command sees, files can still be moved into it
/// and out of it, which they could not if it were a mount of its own.
fn pin_entries(pin: &Path, number: usize) -> io::Result<[(PathBuf, Entry<'static>); 2]> {
    let (folder, name) = pin.parent().zip(pin.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let place = Path::new(PINS).join(number.to_string());
    Ok([(place.join(name), Entry::Mount(copy(pin, RDONLY)?)), (place, Entry::Mount(copy(folder, RDONLY)?))])
}

/// The parts of /proc that belong to no process, read-only. Root can write to many of them, and change the mode of
/// any, without a capability. Other users can write only to a few files in its folders.
fn kernel_settings() -> io::Result<Vec<(PathBuf, Entry<'static>)>> {
    let is_root = rustix::process::geteuid().is_root();
    let mut entries = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        let kind = entry.file_type()?;
        let is_process = entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        if !is_process && (kind.is_dir() || is_root && kind.is_file()) {
            entries.push((entry.path(), Entry::Mount(copy(&entry.path(), RDONLY)?)));
        }
    }
    Ok(entries)
}

/// Prepares a view that shows something of the host's. Returns `None` for any other.
fn share(path: &Path, view: &View) -> io::Result<Option<Entry<'static>>> {
    // A device works only where the user has named it.
    let flags = NOSUID | if path.starts_with("/dev") { 0 } else { NODEV };
    Ok(Some(match view {
        View::ReadOnly => Entry::Mount(copy(path, flags | RDONLY)?),
        View::Writable | View::Processes => Entry::Mount(copy(path, flags)?),
        View::Redirected(other) => Entry::Folder { mount: copy(Path::new(other), flags)?, writable: true },
        _ => return Ok(None),
    }))
}

/// Prepares a view that the sandbox has to itself, or returns `None` for one that [`share`] handles. `found`
/// is what the host has at `path`.
fn make<'a>(
    path: &Path,
    view: &'a View,
    found: Option<Metadata>,
    staging: &mut Staging,
) -> io::Result<Option<Entry<'a>>> {
    let folder = found.as_ref().filter(|found| found.is_dir());
    let mode = folder.map_or(0o700, |folder| folder.mode() | 0o700);
    Ok(Some(match view {
        View::Private if path.starts_with("/dev") => {
            Entry::Folder { mount: staging.folder_in_memory(mode)?, writable: true }
        }
        View::Private => Entry::Folder { mount: staging.scratch_folder(path, mode)?, writable: true },
        View::Hidden(_) if folder.is_some() => {
            Entry::Folder { mount: staging.folder_in_memory(0o755)?, writable: false }
        }
        View::Hidden(text) => Entry::Mount(staging.text(text)?),
        View::Link(target) => Entry::Link(target),
        View::File(text) => Entry::File { text, replace: false },
        View::FreshFile(text) => Entry::File { text, replace: true },
        View::ReadOnly | View::Writable | View::Redirected(_) | View::Processes => return Ok(None),
    }))
}

fn devices(plan: &Plan) -> io::Result<Vec<(&'static Path, Entry<'static>)>> {
    let device = |path: &Path| copy(path, NOSUID | RDONLY).map(Entry::Mount);
    let present = DEVICES.map(Path::new).into_iter().filter(|path| path.exists());
    let mut devices = present.map(|path| Ok((path, device(path)?))).collect::<io::Result<Vec<_>>>()?;
    // A terminal that is passed on as it is needs a name, for ttyname(3). The host's others stay out of sight.
    let terminal = Streams::other_terminal(plan.terminal).and_then(streams::path);
    devices.extend(terminal.and_then(|path| Some((Path::new("/dev/console"), device(&path).ok()?))));
    devices.extend(DEVICE_LINKS.map(|(link, target)| (Path::new(link), Entry::Link(target.as_ref()))));
    Ok(devices)
}

fn add_folders() -> io::Result<()> {
    fs::create_dir_all("/dev/pts")?;
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    rustix::mount::mount("devpts", "/dev/pts", "devpts", flags, c"newinstance,ptmxmode=0666,mode=620")?;
    fs::create_dir_all(OWN_FOLDER)
}
