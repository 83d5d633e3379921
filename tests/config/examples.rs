//! Every policy that the project shows to its users loads.

use std::fs;
use std::path::{Path, PathBuf};

use crate::*;

#[test]
fn every_example_policy_loads() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut files = vec![root.join("README.md")];
    ["docs", "deploy"].iter().for_each(|folder| gather(&root.join(folder), &mut files));
    let (mut loaded, mut failures) = (0, Vec::new());
    for path in files {
        let text = fs::read_to_string(&path).unwrap_or_default();
        let examples = match path.extension().and_then(|extension| extension.to_str()) {
            Some("md") => yaml_blocks(&text),
            Some("yaml" | "yml") => vec![(1, text)],
            _ => Vec::new(),
        };
        for (line, policy) in examples.into_iter().filter(|(_, text)| is_policy(text)) {
            let ran = check(&policy);
            loaded += 1;
            if !ran.status.success() {
                failures.push(format!("{}:{line}: {}", path.display(), ran.stderr));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.concat());
    assert!(loaded >= 3, "only {loaded} examples were found");
}

/// Stands a list in for each that the example names.
fn check(policy: &str) -> Ran {
    let words = policy.split(|c: char| c.is_whitespace() || "[],'\"".contains(c));
    let mut folder = Folder::new();
    let mut local = policy.to_owned();
    for list in words.filter(|word| word.ends_with(".txt")) {
        let name = list.rsplit('/').next().unwrap();
        local = local.replace(list, name);
        folder = folder.file(name, "example.test");
    }
    folder.file("policy.yaml", local).check()
}

fn is_policy(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("environments:"))
}

/// Each fenced YAML block, with the line of its fence.
fn yaml_blocks(markdown: &str) -> Vec<(usize, String)> {
    let mut lines = markdown.lines().zip(1..);
    let mut blocks = Vec::new();
    while let Some((_, fence)) = lines.find(|(line, _)| matches!(line.trim(), "```yaml" | "```yml")) {
        let body: Vec<_> =
            lines.by_ref().map(|(line, _)| line).take_while(|line| line.trim() != "```").collect();
        blocks.push((fence, dedent(&body.join("\n"))));
    }
    blocks
}

fn gather(folder: &Path, files: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry.unwrap().path();
        if path.is_dir() { gather(&path, files) } else { files.push(path) }
    }
}
