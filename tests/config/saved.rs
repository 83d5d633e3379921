//! A file as people really save it means the same as a clean one.

use crate::*;

const POLICY: &str = "\
# Für das Team
environments:
  default:
    mode: enforce
    presets: [alpine]
    allowlists: [allow.txt]
    allow:
      - a.example.test
      - '^b\\.example\\.test$'
    limits: {idle: 30m, upload: 5MiB}
";

const LIST: &str = "c.example.test\n# Für das Team\n\n*.d.example.test\n^e\\.example\\.test$\n";

/// Ways to save `text` that keep each rule on its line.
fn savings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = text.replace('\n', "\r\n");
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let each_line = |change: fn(&str) -> String| text.lines().map(change).collect::<String>().into();
    vec![
        ("a byte order mark", format!("\u{feff}{text}").into()),
        ("CRLF", windows.clone().into()),
        ("CR", text.replace('\n', "\r").into()),
        ("Ctrl-Z", format!("{windows}\u{1a}").into()),
        ("UTF-16 from PowerShell", utf16(&format!("\u{feff}{windows}"), u16::to_le_bytes)),
        ("UTF-16, big-endian", utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)),
        ("UTF-16 with no mark", utf16(text, u16::to_le_bytes)),
        ("Latin-1", text.chars().map(|c| u8::try_from(c).unwrap()).collect()),
        ("no final newline", text.trim_end().into()),
        ("no-break spaces", text.replace(' ', "\u{a0}").into()),
        ("indentation", each_line(|line| format!("    {line}\n"))),
        ("trailing space", each_line(|line| format!("{line} \t\n"))),
        ("trailing comments", each_line(|line| format!("{line}  # why\n"))),
    ]
}

fn folder(policy: impl AsRef<[u8]>, list: impl AsRef<[u8]>) -> Folder {
    Folder::new().file("policy.yaml", policy).file("allow.txt", list)
}

#[test]
fn every_way_to_save_a_policy_or_a_list_gives_the_same_rules() {
    let clean = folder(POLICY, LIST).exposure();
    assert_eq!(
        column(&clean["tunnels"], "source")[..5],
        ["policy.yaml:8", "policy.yaml:9", "allow.txt:1", "allow.txt:4", "allow.txt:5"]
    );
    for (how, policy) in savings(POLICY) {
        assert_eq!(folder(policy, LIST).exposure(), clean, "a policy with {how}");
    }
    for (how, list) in savings(LIST) {
        assert_eq!(folder(POLICY, list).exposure(), clean, "a list with {how}");
    }
}

#[test]
fn upper_case_changes_nothing() {
    let shouted = folder(POLICY.to_uppercase().replace("ALLOW.TXT", "allow.txt"), LIST.to_uppercase());
    for host in ["a", "b", "c", "x.d", "e"] {
        assert_eq!(shouted.reason(&format!("{host}.example.test")), "ALLOWED");
    }
    assert_eq!(shouted.reason("d.example.test"), "HOST_NOT_ALLOWED");
    assert_eq!(shouted.exposure()["limits"], folder(POLICY, LIST).exposure()["limits"]);
}

#[test]
fn json_and_the_other_ways_to_write_yaml_are_read() {
    let json = json!({"version": 1, "environments": {"default": {"allow": ["a.test", r"^b\.test$"]}}});
    for policy in [
        json.to_string(),
        format!("{json:#}"),
        format!("{json:#}").replace("  ", "\t"),
        "---\nenvironments:\n  default:\n    allow:\n    - a.test\n    - ^b\\.test$\n...\n".into(),
        "%YAML 1.1\n---\nenvironments:\n default:\n  allow: [a.test, '^b\\.test$',]\n---\n".into(),
        "environments:\n  default:\n    allow: [\n      a.test,\n      '^b\\.test$'\n    ]\n".into(),
        "environments: {\n  default: {\n    allow: [a.test,\n  '^b\\.test$']\n  }\n}\n".into(),
        "environments:\n  default:\n    allow:\t[a.test,\t'^b\\.test$']\n".into(),
    ] {
        assert_eq!(
            column(&folder(&policy, "").exposure()["tunnels"], "host"),
            ["a.test", r"^b\.test$"],
            "{policy}"
        );
    }
}

#[test]
fn aliases_and_merges_share_keys_and_an_own_key_wins() {
    let policy = Folder::with_policy(
        "
        environments:
          install: &base
            clients: []
            allow: &hosts [a.test]
            ports: [443]
          analyse:
            ports: [8443]
            <<: *base
            deny: *hosts
        ",
    );
    let report = policy.run("check --config policy.yaml --json").success().json();
    assert_has(&report["environments"][1], json!({"clients": [], "ports": [8443], "tunnels": []}));
    assert_eq!(column(&report["environments"][1]["denied"], "source"), ["policy.yaml:4"]);
}

#[test]
fn joined_lists_lose_no_rule() {
    let joined = folder(POLICY, "\u{feff}c.example.test\r\n\u{feff}f.example.test#why\n");
    assert_eq!(joined.reason("f.example.test"), "ALLOWED");

    let mut mixed = b"c.example.test\n".to_vec();
    mixed.extend("f.example.test\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    folder(POLICY, mixed).check().exits(2).says("allow.txt").says("line 2").says("save it as UTF-8");
}

#[test]
fn a_rule_that_cannot_be_decoded_is_an_error() {
    folder(POLICY, b"# caf\xe9\nb\xfccher.example.test\n").check().exits(2).says("allow.txt:2").says("UTF-8");
}

#[test]
fn relative_paths_start_at_the_policy_file() {
    let folder = Folder::new()
        .file("etc/policy.yaml", "environments: {default: {allowlists: [allow.txt, ../more/allow.txt]}}")
        .file("etc/allow.txt", "a.test")
        .file("more/allow.txt", "b.test")
        .file("allow.txt", "decoy.test");
    let report = folder.run("check --config etc/policy.yaml --json").success().json();
    let tunnels = &report["environments"][0]["tunnels"];
    assert_eq!(column(tunnels, "host"), ["a.test", "b.test"]);
    // Two lists of one name must not be taken for each other in the log.
    let sources = column(tunnels, "source");
    assert!(sources[0] == "allow.txt:1" && sources[1].ends_with("more/allow.txt:1"), "{sources:?}");
}
