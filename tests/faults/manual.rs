//! The manual names only tests that exist.

use std::fs;
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn each_threat_and_each_fault_names_a_test_that_exists() {
    let mut problems = Vec::new();
    for page in ["docs/internals/threat-model.md", "docs/internals/faults.md"] {
        let text = fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
        let tables = text
            .split("\n\n")
            .filter(|block| block.lines().next().is_some_and(|head| head.ends_with("| Test |")));
        let rows: Vec<_> = tables.flat_map(|table| table.lines().skip(2)).collect();
        assert!(!rows.is_empty(), "{page} has no table of tests");
        for row in rows {
            let cell = row.trim_end_matches(" |").rsplit("| ").next().unwrap();
            let names = cell.split(", ").map(|name| name.trim_matches('`'));
            problems
                .extend(names.filter(|name| !exists(name)).map(|name| format!("{page}: no test {name:?}")));
        }
    }
    assert!(problems.is_empty(), "{problems:#?}");
}

/// `a::b::c` is the test `c` in tests/a/b.rs, and `a::c` is in tests/a/main.rs.
fn exists(name: &str) -> bool {
    let Some((module, test)) = name.rsplit_once("::") else { return false };
    let file = if module.contains("::") { module.replace("::", "/") } else { format!("{module}/main") };
    let source = fs::read_to_string(format!("{ROOT}/tests/{file}.rs")).unwrap_or_default();
    source
        .replace("#[tokio::test", "#[test]")
        .split("#[test]")
        .skip(1)
        .any(|rest| rest.split_once("fn ").is_some_and(|(_, it)| it.starts_with(&format!("{test}("))))
}
