//! Past each limit of the loader comes a clear refusal, within a cap on memory and processor time.

use outgate::config::bounds;

use crate::*;

const MEMORY_KIB: usize = 512 << 10;
/// Processor time, which a busy machine does not stretch. It allows for a debug build.
const CPU_SECONDS: usize = 30;

#[track_caller]
fn capped(folder: &Folder, arguments: &str) -> Ran {
    let script = format!("ulimit -v {MEMORY_KIB}; ulimit -t {CPU_SECONDS}; exec \"$0\" {arguments}");
    Command::new("sh").args(["-c", &script, OUTGATE]).current_dir(folder.path("")).run()
}

#[track_caller]
fn refused(folder: Folder, limit: &str) {
    let ran = capped(&folder, "check --config policy.yaml").exits(2).says(limit);
    assert!(ran.stderr.len() < 100_000, "the message has {} bytes", ran.stderr.len());
}

fn numbered(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

#[test]
fn file_size() {
    let folder = Folder::new();
    for arguments in ["check --config", "check --allowlist", "import tinyproxy"] {
        capped(&folder, &format!("{arguments} /dev/zero")).exits(2).says("limit of 16 MiB");
    }
    let list = |length| format!("a.test\n#{}", " ".repeat(length - 8));
    let policy = |length| environment("allowlists: [allow.txt]").file("allow.txt", list(length));
    capped(&policy(bounds::FILE_BYTES), "check --config policy.yaml").success();
    refused(policy(bounds::FILE_BYTES + 1), "limit of 16 MiB");
}

#[test]
fn size_of_all_files() {
    let lists = format!("allowlists: [{}]", "/dev/zero, ".repeat(bounds::LISTS));
    refused(environment(&lists), "limit of 64 MiB");
}

#[test]
fn length_of_a_value() {
    let long = "a".repeat(1 << 20);
    refused(environment(&format!("allow: [{long}]")), "limit of 16 KiB");
    refused(environment(&format!("? {long} : 1")), "limit of 16 KiB");
    refused(environment("allowlists: [allow.txt]").file("allow.txt", long), "limit of 16 KiB");
}

#[test]
fn depth() {
    for nesting in ["[".repeat(1 << 19), "{a: ".repeat(1 << 18), "- ".repeat(1 << 20)] {
        refused(Folder::with_policy(&nesting), "limit of 32");
    }
    // Aliases nest without indenting.
    let chain = numbered(200, |n| format!("  e{}: &a{} {{<<: *a{n}}}\n", n + 1, n + 1));
    refused(
        Folder::with_policy(&format!("environments:\n  e0: &a0 {{clients: []}}\n{chain}")),
        "limit of 32",
    );
}

#[test]
fn aliases() {
    let levels = numbered(12, |n| format!("k{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(9)));
    refused(Folder::with_policy(&format!("k0: &a0 [x]\n{levels}")), "limit of 500000 values");
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(10_000), "*a,".repeat(10_000));
    refused(Folder::with_policy(&wide), "16 MiB");
}

#[test]
fn values_in_a_file() {
    refused(Folder::with_policy(&"- a\n".repeat(bounds::NODES + 1)), "limit of 500000 values");
    // The parser looks ahead through a bracketed list before it gives its first item.
    let bracketed = |items| Folder::with_policy(&format!("[{}]", "a,".repeat(items)));
    refused(bracketed(bounds::PUNCTUATION - 2), "limit of 500000 values");
    refused(bracketed(bounds::FILE_BYTES / 2 - 2), "limit of 1000000 punctuation marks");
}

#[test]
fn rules() {
    let list = numbered(bounds::RULES / 2 + 1, |n| format!("h{n}.test\n"));
    refused(
        environment("allowlists: [allow.txt, allow.txt]").file("allow.txt", list),
        "limit of 250000 rules",
    );
}

#[test]
fn regexes() {
    let expanding = numbered(100_000, |n| format!("^{}x{n}\\.test$\n", "[ab]".repeat(8)));
    refused(environment("allowlists: [allow.txt]").file("allow.txt", expanding), "limit of 250000 rules");
    for regex in ["a".repeat(5000), "(a{99}){999}".into(), format!("{}a{}", "(".repeat(99), ")".repeat(99))] {
        refused(environment(&format!("allow: ['^{regex}(a|b)$']")), "the regex is too large");
    }
}

#[test]
fn environments_and_items() {
    let environments = numbered(bounds::ENVIRONMENTS + 1, |n| format!("  e{n}: {{clients: []}}\n"));
    refused(Folder::with_policy(&format!("environments:\n{environments}")), "limit of 1000 environments");
    refused(environment(&format!("ports: [{}]", "1,".repeat(bounds::ITEMS + 1))), "limit of 10000 items");
    refused(environment(&format!("presets: [{}]", "go,".repeat(bounds::LISTS + 1))), "limit of 256 items");
    refused(environment(&format!("listen: [{}]", "'127.0.0.1:0',".repeat(33))), "limit of 32 items");
}

#[test]
fn errors() {
    let wrong_file = numbered(200_000, |n| format!("loose{n}\\.test\n"));
    refused(environment("allowlists: [allow.txt]").file("allow.txt", wrong_file), "the first 200 errors");
    refused(Folder::with_policy(&numbered(100_000, |n| format!("key{n}: 1\n"))), "the first 200 errors");
}

#[test]
fn tinyproxy_files() {
    let import = |directives: &str, filter: &str| {
        let configuration = format!("Filter \"filter\"\nFilterDefaultDeny Yes\n{directives}");
        let folder = Folder::new().file("tinyproxy.conf", configuration).file("filter", filter);
        capped(&folder, "import tinyproxy tinyproxy.conf")
    };
    import(&"Deny 10.0.0.1\n".repeat(100_000), "").exits(2).says("limit of 2000 directives");
    let holes = numbered(900, |n| format!("Deny {n:x}::1\n"));
    import(&format!("{holes}{}", "Allow ::/0\n".repeat(900)), "").exits(2).says("limit of 10000 ranges");
    import("", &numbered(bounds::IMPORTED_RULES + 1, |n| format!("^h{n}$\n")))
        .exits(2)
        .says("limit of 100000 rules");
    import("FilterType ere", &format!("{}\n{}a\n", "(".repeat(500), "a?*".repeat(170)))
        .success()
        .says("filter:1: dead");
}
