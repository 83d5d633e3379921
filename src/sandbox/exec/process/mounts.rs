//! Builds the sandbox's view of the files, in init's own mount namespace.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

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

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// Programs replace their settings by renaming, which a mount on the file would prevent. So a file that would
/// be a part of an overlay on its own is copied, up to this size.
const MAX_COPIED: u64 = 1 << 20;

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
        content: Vec<u8>,
        mode: u32,
    },
}

/// `add_own_files` may add files to [`OWN_FOLDER`].
pub fn build<T>(plan: &Plan, add_own_files: impl FnOnce() -> io::Result<T>) -> Result<T, Error> {
    // Each mount is held open until all are in place. The command gets the usual limit back.
    let usual = getrlimit(Resource::Nofile);
    let set_limit =
        |limit| setrlimit(Resource::Nofile, limit).context("the limit on open files cannot be set");
    set_limit(Rlimit { current: usual.maximum, ..usual })?;

    // Private, or a disk that the host mounts later would appear here writable.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).context("the mounts cannot be made private")?;
    // Read-only as a whole: for root, much of it can be written without any capability.
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC | MountFlags::RDONLY;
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
    let mut entries = BTreeMap::new();
    for (path, view) in layers().filter(|(path, _)| *path != root) {
        match share(path, view) {
            // A file that has gone since the host listed its folder.
            Err(error) if error.kind() == io::ErrorKind::NotFound && *view == View::ReadOnly => {}
            shared => entries.extend(
                shared.context(format_args!("{path:?} cannot be shared"))?.map(|entry| (path, entry)),
            ),
        }
    }
    entries.extend(devices().context("the devices cannot be shared")?);
    let scratch = plan.scratch.as_ref().map(|folder| copy(Path::new(folder), NOSUID | NODEV)).transpose();
    let scratch = scratch.context("the scratch folder cannot be shared")?;
    let own: Vec<_> = layers().map(|(path, view)| (path, view, path.metadata().ok())).collect();
    let host = File::open(root).context("the root folder cannot be opened")?;
    let flags = NOSUID | NODEV | if *root_view == View::Writable { 0 } else { RDONLY };
    restrict_mounts(host.as_fd(), flags, true)
        .context("the files cannot be made read-only, which takes Linux 5.12")?;

    let mut staging =
        Staging::mount(scratch, plan.memory_limit).context("a temporary file system cannot be mounted")?;
    for folder in &plan.overlays {
        if let Err(error) = staging.overlay(Path::new(folder)) {
            // The command's standard error may be closed.
            let _ = writeln!(
                io::stderr(),
                "outgate: warning: {folder:?} stays read-only, since no overlay can be mounted on it: {error}; \
                 `--home private` needs none"
            );
        }
    }
    for (path, view, found) in own {
        let made = make(path, view, found, &mut staging).context(format_args!("{path:?} cannot be made"))?;
        entries.extend(made.map(|entry| (path, entry)));
    }

    let mut tree = match entries.remove(root) {
        Some(Entry::Folder { mount, .. }) => {
            Tree::with_new_root(mount).context("the root folder cannot be replaced")?
        }
        _ => Tree::with_host_root(host.into()),
    };
    for (path, entry) in entries {
        let placed = match entry {
            Entry::Mount(mount) => tree.attach(path, mount, Owner::Host),
            Entry::Folder { mount, writable } => tree.attach(path, mount, Owner::Sandbox { writable }),
            Entry::Link(target) => tree.link(path, target),
            Entry::File { content, mode } => tree
                .new_file(path, mode)
                .and_then(|file| file.map_or(Ok(()), |mut file| file.write_all(&content))),
        };
        placed.context(format_args!("{path:?} cannot be mounted"))?;
    }
    Ok(tree.into_read_only_folders())
}

/// `None` for what is not the host's.
fn share(path: &Path, view: &View) -> io::Result<Option<Entry<'static>>> {
    // A device works only where the user has named it.
    let flags = NOSUID | if path.starts_with("/dev") { 0 } else { NODEV };
    Ok(Some(match view {
        View::ReadOnly => Entry::Mount(copy(path, flags | RDONLY)?),
        View::Writable => Entry::Mount(copy(path, flags)?),
        View::Kept(folder) => Entry::Folder { mount: copy(Path::new(folder), flags)?, writable: true },
        _ => return Ok(None),
    }))
}

/// `None` for what [`share`] gives. `found` is what the host has at `path`.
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
        View::Private => Entry::Folder { mount: staging.scratch_folder(mode)?, writable: true },
        View::Hidden(_) if folder.is_some() => {
            Entry::Folder { mount: staging.folder_in_memory(0o755)?, writable: false }
        }
        View::Hidden(text) => Entry::Mount(staging.text(text)?),
        View::Link(target) => Entry::Link(target),
        View::File(text) => Entry::File { content: text.clone().into(), mode: 0o600 },
        View::Overlay => {
            // It has gone since the host listed its folder.
            let Some(found) = found else { return Ok(None) };
            let is_small = found.is_file() && found.len() <= MAX_COPIED;
            match is_small.then(|| fs::read(path)) {
                Some(Ok(content)) => Entry::File { content, mode: found.mode() },
                // Where no overlay was mounted, this copy is read-only as the host's files are.
                _ => Entry::Mount(copy(path, 0)?),
            }
        }
        View::ReadOnly | View::Writable | View::Kept(_) => return Ok(None),
    }))
}

fn devices() -> io::Result<Vec<(&'static Path, Entry<'static>)>> {
    let device = |path: &Path| copy(path, NOSUID | RDONLY).map(Entry::Mount);
    let present = DEVICES.map(Path::new).into_iter().filter(|path| path.exists());
    let mut devices = present.map(|path| Ok((path, device(path)?))).collect::<io::Result<Vec<_>>>()?;
    // The host's other terminals stay out of sight. This one needs a name, for ttyname(3).
    let terminal = streams::ALL.iter().position(|(_, stream)| stream.is_terminal()).and_then(streams::path);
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
