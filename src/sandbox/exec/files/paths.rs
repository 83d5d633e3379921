//! The other ways to reach a file: through its parents, symbolic links, bind mounts and hard links.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::sandbox::exec::error::{Context, Error};

/// Looks for a program as `execvp` would from `start`. Returns it, and the places that were tried before.
pub fn find_program(name: &Path, start: &Path) -> (Option<PathBuf>, Vec<PathBuf>) {
    let mut places: Vec<PathBuf> = if name.as_os_str().as_encoded_bytes().contains(&b'/') {
        vec![start.join(name)]
    } else {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .map(|folder| start.join(folder).join(name))
            .collect()
    };
    let found =
        places.iter().position(|place| is_program(place)).and_then(|index| places.drain(index..).next());
    (found, places)
}

pub fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Unlike [`Path::join`], it adds no slash for an empty `rest`.
pub fn join(base: &Path, rest: &Path) -> PathBuf {
    base.join(rest).components().collect()
}

/// Lists a folder's entries. One that cannot be listed has none.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Everything at and below `root`, with what `lstat` says of it. No symbolic link is followed.
pub fn walk(root: &Path) -> impl Iterator<Item = io::Result<(PathBuf, Metadata)>> + use<> {
    let entries = walkdir::WalkDir::new(root).follow_root_links(false).into_iter();
    entries.map(|entry| Ok(entry.and_then(|entry| Ok((entry.path().into(), entry.metadata()?)))?))
}

pub fn make_folder(folder: &Path, mode: u32) -> Result<(), Error> {
    DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(folder)
        .context(format_args!("the folder {folder:?} cannot be made"))
}

/// Removes a file, a link or a whole folder. Go's module cache has folders that even their owner must first open up.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    if fs::remove_dir_all(path).is_ok() {
        return Ok(());
    }
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        // The error is ignored, since the removal below reports whatever stays.
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let inside = folder.read_dir().into_iter().flatten().flatten();
        folders.extend(
            inside
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    fs::remove_dir_all(path)
}

/// This process's mounts, from proc_pid_mountinfo(5).
pub struct Mounts(Vec<Mount>);

struct Mount {
    device: Vec<u8>,
    /// The folder of the file system that is shown at `point`.
    root: PathBuf,
    point: PathBuf,
    kind: Vec<u8>,
}

impl Mounts {
    pub fn read() -> Result<Self, Error> {
        Ok(Self::parse(&fs::read("/proc/self/mountinfo").context("/proc/self/mountinfo cannot be read")?))
    }

    /// Where file systems of this kind are mounted.
    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Path> {
        self.0.iter().filter(move |mount| mount.kind == kind.as_bytes()).map(|mount| mount.point.as_path())
    }

    /// The other places at which bind mounts show `real`, or a part of it.
    pub fn aliases(&self, real: &Path) -> Vec<PathBuf> {
        self.confirmed(real).map(|(_, alias)| alias).collect()
    }

    /// `real`, and the other places at which bind mounts show the whole of it.
    pub fn places(&self, real: &Path) -> Vec<PathBuf> {
        let whole = self.confirmed(real).filter(|(part, _)| part == real).map(|(_, alias)| alias);
        whole.chain([real.into()]).collect()
    }

    fn confirmed(&self, real: &Path) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let is_same = |(own, alias): &(PathBuf, PathBuf)| match (own.metadata(), alias.metadata()) {
            (Ok(one), Ok(other)) => own != alias && same_file(&one, &other),
            _ => false,
        };
        self.candidates(real).into_iter().filter(is_same)
    }

    /// Pairs of a path at or below `real`, and another that shows the same unless a later mount covers it.
    fn candidates(&self, real: &Path) -> Vec<(PathBuf, PathBuf)> {
        let holders = self.0.iter().filter_map(|mount| Some((mount, real.strip_prefix(&mount.point).ok()?)));
        let Some((holder, rest)) = holders.max_by_key(|(mount, _)| mount.point.as_os_str().len()) else {
            return Vec::new();
        };
        let inner = join(&holder.root, rest);
        let alias = |mount: &Mount| match (inner.strip_prefix(&mount.root), mount.root.strip_prefix(&inner)) {
            (Ok(rest), _) => Some((real.to_owned(), join(&mount.point, rest))),
            (_, Ok(part)) => Some((join(real, part), mount.point.clone())),
            _ => None,
        };
        self.0.iter().filter(|mount| mount.device == holder.device).filter_map(alias).collect()
    }

    fn parse(text: &[u8]) -> Self {
        let mount = |line: &[u8]| {
            let mut fields = line.split(|&byte| byte == b' ').skip(2);
            let device = fields.next()?.into();
            let root = unescape(fields.next()?);
            let point = unescape(fields.next()?);
            let kind = fields.skip_while(|&field| field != b"-").nth(1)?.into();
            Some(Mount { device, root, point, kind })
        };
        Self(text.split(|&byte| byte == b'\n').filter_map(mount).collect())
    }
}

/// The kernel writes a space, a tab, a line end and a backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(<[u8]>::split_first_chunk::<3>) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bind_mount_gives_a_file_another_path() {
        let mounts = Mounts::parse(
            b"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 8:1 /home /my\\040home rw shared:1 - ext4 /dev/a rw\n3 1 8:2 / /b rw - xfs b rw\n",
        );
        let found: Vec<_> =
            mounts.candidates(Path::new("/home/key")).into_iter().map(|(_, alias)| alias).collect();
        assert_eq!(found, ["/home/key", "/my home/key"].map(PathBuf::from));
    }
}
