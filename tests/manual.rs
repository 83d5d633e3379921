//! The manual holds together: its links resolve, and its index is complete.
#![allow(clippy::unwrap_used)]

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut pages = manual();
    pages.extend(["README.md", "SECURITY.md"].map(in_root));
    let (mut checked, mut broken) = (0, Vec::new());
    for page in &pages {
        for link in relative_links(page) {
            let anchor = link.split_once('#').map(|(_, anchor)| anchor.to_owned());
            let resolves = destination(page, &link)
                .is_some_and(|file| anchor.is_none_or(|anchor| anchors(&file).contains(&anchor)));
            checked += 1;
            if !resolves {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links: {broken:#?}");
    assert!(checked > pages.len(), "only {checked} links were found");
}

#[test]
fn the_index_lists_every_page() {
    let index = in_root("docs/README.md");
    let listed: Vec<_> = relative_links(&index).iter().filter_map(|link| destination(&index, link)).collect();
    let missing: Vec<_> =
        manual().into_iter().filter(|page| *page != index && !listed.contains(page)).collect();
    assert!(missing.is_empty(), "docs/README.md does not list {missing:#?}");
}

#[test]
fn every_page_that_the_code_names_exists() {
    let page = Regex::new(r"\bdocs/[\w/-]+\.md").unwrap();
    let folders = ["src", "tests", "benches", "deploy", ".ci"];
    let mut missing = Vec::new();
    for file in folders.into_iter().flat_map(|folder| files_under(&Path::new(ROOT).join(folder))) {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        let absent = page.find_iter(&text).filter(|name| !Path::new(ROOT).join(name.as_str()).exists());
        missing.extend(absent.map(|name| format!("{}: {}", file.display(), name.as_str())));
    }
    assert!(missing.is_empty(), "no such pages: {missing:#?}");
}

fn in_root(path: &str) -> PathBuf {
    Path::new(ROOT).join(path).canonicalize().unwrap()
}

fn manual() -> Vec<PathBuf> {
    let mut files = files_under(&in_root("docs"));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "md"));
    files
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// A page without its fenced blocks, in which a shell comment would look like a heading.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn relative_links(page: &Path) -> Vec<String> {
    // A code span matches first, so that a regex such as `[a-z](x)` is not taken for a link.
    let code_or_link = Regex::new(r"`[^`]*`|\]\(([^)]+)\)").unwrap();
    let text = prose(page);
    let links = code_or_link.captures_iter(&text).filter_map(|found| Some(found.get(1)?.as_str().to_owned()));
    links.filter(|link| !link.contains("://")).collect()
}

/// The file that a link on `page` leads to, if it exists.
fn destination(page: &Path, link: &str) -> Option<PathBuf> {
    match link.split('#').next()? {
        "" => Some(page.to_owned()),
        path => page.parent()?.join(path).canonicalize().ok(),
    }
}

/// The anchors that GitHub gives a page's headings. It numbers the repeats of a heading from 1.
fn anchors(page: &Path) -> Vec<String> {
    let mut seen = HashMap::new();
    let anchor = |heading: &str| {
        let mut slug = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        slug.retain(|c| c.is_alphanumeric() || "-_".contains(c));
        match *seen.entry(slug.clone()).and_modify(|repeats| *repeats += 1).or_insert(0) {
            0 => slug,
            repeats => format!("{slug}-{repeats}"),
        }
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}
