//! Builds the sandbox's view of the files, in init's own mount namespace.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use libc::{MOUNT_ATTR_NODEV as NODEV, MOUNT_ATTR_NOSUID as NOSUID, MOUNT_ATTR_RDONLY as RDONLY};
use rustix::fs::CWD;
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};

use super::plan::{OWN_FOLDER, Plan};
use super::streams;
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

const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

const PROC_REMEDY: &str = "The kernel allows that only where /proc is in full view, which it is not in most \
    containers. There, use the set-up in docs/guides/deploy.md";

/// What goes at a path. Host files are taken hold of first, since later mounts may cover them.
enum Source<'a> {
    Tree(OwnedFd),
    Folder { writable: bool },
    Text(&'a str),
}

/// `add_own_files` may add files to [`OWN_FOLDER`].
pub fn build<T>(plan: &Plan, add_own_files: impl FnOnce() -> io::Result<T>) -> Result<T, Error> {
    // Private, or a disk that the host mounts later would appear here writable.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).context("the mounts cannot be made private")?;

    let root = Path::new("/");
    let root_is_writable = plan.layers.iter().any(|(path, view)| path == "/" && *view == View::Writable);
    let mut sources = Vec::new();
    for (path, view) in
        plan.layers.iter().map(|(path, view)| (Path::new(path), view)).filter(|(path, _)| *path != root)
    {
        match source(path, view) {
            // A file that has gone since the host listed its folder.
            Err(error) if error.kind() == io::ErrorKind::NotFound && *view == View::ReadOnly => {}
            source => sources.push((path, source.context(format_args!("{path:?} cannot be shared"))?)),
        }
    }
    let devices = devices().context("the devices cannot be shared")?;
    let flags = NOSUID | NODEV | if root_is_writable { 0 } else { RDONLY };
    (open(root, OpenTreeFlags::empty()).and_then(|tree| restrict_mounts(tree.as_fd(), flags)))
        .context("the files cannot be made read-only, which takes Linux 5.12")?;

    // Read-only as a whole: for root, much of it can be written without any capability.
    rustix::mount::mount("proc", "/proc", "proc", PLAIN | MountFlags::NOEXEC | MountFlags::RDONLY, None)
        .context("a new /proc cannot be mounted")
        .map_err(|error| error.remedy(PROC_REMEDY))?;

    // /dev comes first, because the texts of hidden files are made in it.
    sources.sort_by_key(|(path, _)| *path != Path::new("/dev"));
    for (path, source) in &sources {
        place(path, source).context(format_args!("{path:?} cannot be mounted"))?;
    }
    populate_dev(plan, devices).context("the sandbox's own files cannot be made")?;
    let extra = add_own_files().context("the sandbox's own files cannot be made")?;
    for (path, _) in sources.iter().filter(|(_, source)| matches!(source, Source::Folder { writable: false }))
    {
        rustix::mount::mount_remount(*path, PLAIN | MountFlags::BIND | MountFlags::RDONLY, "")
            .context(format_args!("{path:?} cannot be made read-only"))?;
    }
    // The old working folder lies under the new mounts, and must not stay within reach.
    std::env::set_current_dir(&plan.folder).context(format_args!("{:?} cannot be entered", plan.folder))?;
    Ok(extra)
}

fn source<'a>(path: &Path, view: &'a View) -> io::Result<Source<'a>> {
    // A device works only where the user has named it.
    let flags = NOSUID | if path.starts_with("/dev") { 0 } else { NODEV };
    Ok(match view {
        View::ReadOnly => Source::Tree(copy(path, flags | RDONLY)?),
        View::Writable => Source::Tree(copy(path, flags)?),
        View::Private => Source::Folder { writable: true },
        View::Hidden(_) if path.is_dir() => Source::Folder { writable: false },
        View::Hidden(text) => Source::Text(text),
    })
}

fn devices() -> io::Result<Vec<(&'static str, OwnedFd)>> {
    let present = DEVICES.into_iter().filter(|path| Path::new(path).exists());
    let mut devices = present
        .map(|path| Ok((path, copy(Path::new(path), NOSUID | RDONLY)?)))
        .collect::<io::Result<Vec<_>>>()?;
    // The host's other terminals stay out of sight. This one needs a name, for ttyname(3).
    let terminal = streams::ALL.iter().position(|(_, stream)| stream.is_terminal()).and_then(streams::path);
    devices.extend(
        terminal.and_then(|path| copy(&path, NOSUID | RDONLY).ok()).map(|tree| ("/dev/console", tree)),
    );
    Ok(devices)
}

fn place(path: &Path, source: &Source<'_>) -> io::Result<()> {
    match source {
        Source::Tree(tree) => attach(tree, path),
        Source::Folder { writable } => {
            fs::create_dir_all(path)?;
            let mode = if *writable { c"mode=1777" } else { c"mode=755" };
            Ok(rustix::mount::mount("outgate", path, "tmpfs", PLAIN, mode)?)
        }
        Source::Text(text) => {
            // Each gets a file of its own. It stays, since the kernel will not attach a deleted one.
            fs::create_dir_all(OWN_FOLDER)?;
            let mut file =
                tempfile::Builder::new().prefix(".hidden-").disable_cleanup(true).tempfile_in(OWN_FOLDER)?;
            io::Write::write_all(&mut file, text.as_bytes())?;
            attach(&copy(file.path(), NOSUID | NODEV | RDONLY)?, path)
        }
    }
}

fn populate_dev(plan: &Plan, devices: Vec<(&str, OwnedFd)>) -> io::Result<()> {
    for (path, tree) in devices {
        attach(&tree, Path::new(path))?;
    }
    fs::create_dir_all("/dev/pts")?;
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    rustix::mount::mount("devpts", "/dev/pts", "devpts", flags, c"newinstance,ptmxmode=0666,mode=620")?;

    let links = plan.links.iter().map(|(link, target)| (Path::new(link), Path::new(target)));
    for (link, target) in links.chain(DEVICE_LINKS.map(|(link, target)| (Path::new(link), Path::new(target))))
    {
        make_parent(link)?;
        symlink(target, link)?;
    }
    fs::create_dir_all(OWN_FOLDER)?;
    plan.files.iter().try_for_each(|(path, text)| fs::write(path, text))
}

/// A detached copy of the mounts at and below `path`. A symbolic link is copied, not followed.
fn copy(path: &Path, flags: u64) -> io::Result<OwnedFd> {
    let how =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let tree = open(path, how | OpenTreeFlags::AT_NO_AUTOMOUNT)?;
    restrict_mounts(tree.as_fd(), flags)?;
    Ok(tree)
}

fn open(path: &Path, flags: OpenTreeFlags) -> io::Result<OwnedFd> {
    Ok(rustix::mount::open_tree(CWD, path, flags | OpenTreeFlags::OPEN_TREE_CLOEXEC)?)
}

/// A mount point that is missing lies in one of the sandbox's own folders, and is made.
fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_err() {
        make_parent(path)?;
        match streams::kind(tree.as_fd()) {
            Some(rustix::fs::FileType::Directory) => fs::create_dir(path)?,
            _ => drop(File::create_new(path)?),
        }
    }
    Ok(rustix::mount::move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
