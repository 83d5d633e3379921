//! The user's own account, as the command must find it.
//!
//! The command cannot reach the socket of nscd or SSSD, and ssh does not start for a user without a name. ssh and Java
//! also take the home folder from the account, and not from `HOME`.

use std::fs;
use std::path::Path;

use uzers::os::unix::UserExt;

const PASSWD: &str = "/etc/passwd";
const GROUP: &str = "/etc/group";

/// Each of the system's account files that must differ in the sandbox, and its text there.
pub fn replaced_files(home: &Path) -> impl Iterator<Item = (&'static str, String)> {
    let passwd = passwd(home).map(|text| (PASSWD, text));
    passwd.into_iter().chain(group().map(|text| (GROUP, text)))
}

fn passwd(home: &Path) -> Option<String> {
    let id = rustix::process::geteuid().as_raw();
    let (others, own) = split_off(PASSWD, id)?;
    let home = home.to_str().filter(|home| !home.contains([':', '\n']))?;
    if own.is_some_and(|line| line.split(':').nth(5) == Some(home)) {
        return None;
    }
    let user = uzers::get_user_by_uid(id)?;
    let name = user.name().display();
    Some(format!("{name}:x:{id}:{}::{home}:{}\n{others}", user.primary_group_id(), user.shell().display()))
}

fn group() -> Option<String> {
    let id = rustix::process::getegid().as_raw();
    let (others, None) = split_off(GROUP, id)? else { return None };
    Some(format!("{}:x:{id}:\n{others}", uzers::get_group_by_gid(id)?.name().display()))
}

/// The file without the line for `id`, and that line.
fn split_off(path: &str, id: u32) -> Option<(String, Option<String>)> {
    let text = String::from_utf8_lossy(&fs::read(path).ok()?).into_owned();
    let id = id.to_string();
    let (own, others): (Vec<_>, Vec<_>) =
        text.split_inclusive('\n').partition(|line| line.split(':').nth(2) == Some(&id));
    Some((others.concat(), own.first().map(|line| (*line).to_owned())))
}
