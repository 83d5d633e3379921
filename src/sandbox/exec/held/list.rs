//! The names in `obeyed.txt`.

use std::path::Path;

const LIST: &str = include_str!("obeyed.txt");

/// Lists the paths that are held in whichever folder they appear.
pub fn anywhere() -> impl Iterator<Item = &'static str> {
    section("[anywhere]")
}

/// Paths from the top of a repository that has hooks.
pub fn with_hooks() -> impl Iterator<Item = &'static str> {
    section("[with hooks]")
}

/// Paths from the user's home.
pub fn in_home() -> impl Iterator<Item = &'static str> {
    section("[home]")
}

/// `path` starts at a writable folder, which may itself lie anywhere.
pub fn is_in_dependencies(path: &Path) -> bool {
    path.iter().any(|step| section("[dependencies]").any(|name| step == name))
}

fn section(heading: &'static str) -> impl Iterator<Item = &'static str> {
    let lines = LIST.lines().skip_while(move |line| *line != heading).skip(1);
    lines.take_while(|line| !line.starts_with('[')).filter(|line| !line.is_empty() && !line.starts_with('#'))
}
