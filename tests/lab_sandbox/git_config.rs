//! outgate's reader of git's settings, beside the real git.

use std::process::Command;

use outgate::sandbox::exec::git_config;

use crate::support::lab;

const HEADINGS: [&str; 9] =
    ["[core]", "[A.B]", "[a \"B c\"]", "[a.b\t\"\\\"\\x\"]", "[ \"a\"]", "[.]", "[a \"\"]", "[a ]", "[]"];
const KEYS: [&str; 7] = ["key = ", "Key-2=", "\tk\t=\t", "bare", "k =", "# ", "2 = "];
const PIECES: [&str; 20] = [
    "a", "b", "é", " ", " ", "\"", "\" x \"", "\"\"", "\\\n", "\\\r\n", "\\n", "\\t", "\\b", "\\\\", "\\\"",
    "\\", ";", "#", "=", "[x]",
];
const ENDINGS: [&str; 8] = ["\n", "\n", "\n", "\r\n", "\r\n", "\n\r", "\n\x0c", ""];

fn some_file(random: &mut fastrand::Rng) -> String {
    let mut text = String::from(if random.u8(..8) == 0 { "\u{feff}" } else { "" });
    for _ in 0..random.u8(1..4) {
        if random.bool() {
            text += random.choice(HEADINGS).unwrap();
            text += random.choice(ENDINGS).unwrap();
        }
        text += random.choice(KEYS).unwrap();
        for _ in 0..random.u8(..5) {
            text += random.choice(PIECES).unwrap();
        }
        text += random.choice(ENDINGS).unwrap();
    }
    text
}

#[test]
#[ignore = "lab"]
fn git_reads_the_same_entries_and_refuses_the_same_files() {
    lab::run(&["git"], |lab| {
        let of_git = |bytes: &[u8]| {
            let path = lab.write("config", bytes);
            let output =
                Command::new("git").args(["config", "--list", "-z", "--file"]).arg(path).output().unwrap();
            output.status.success().then_some(output.stdout)
        };
        let listed = |entries: &[git_config::Entry]| {
            let mut list = Vec::new();
            for entry in entries {
                list.extend(entry.name());
                if let Some(value) = &entry.value {
                    list.push(b'\n');
                    list.extend(value);
                }
                list.push(0);
            }
            list
        };
        let mut random = fastrand::Rng::with_seed(1);
        let mut valid = 0;
        for _ in 0..2000 {
            let text = some_file(&mut random);
            let entries = git_config::parse(text.as_bytes()).ok();
            assert_eq!(entries.as_deref().map(listed), of_git(text.as_bytes()), "{text:?}");
            if let Some(entries) = entries {
                assert_eq!(Some(listed(&entries)), of_git(&git_config::write(&entries)), "{text:?}");
                valid += 1;
            }
        }
        assert!((300..1700).contains(&valid), "{valid} files were valid");
    });
}
