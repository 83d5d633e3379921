//! `completions` and `man`. The package's lab test uses both in a real shell.

use crate::*;

#[test]
fn each_shell_gets_a_script_with_the_flags_of_nested_commands() {
    let folder = Folder::new();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        folder.run(&format!("completions {shell}")).success().says("accept-unproven").says("older-than");
    }
    folder.run("completions tcsh").exits(2).says("bash");
}

#[test]
fn man_writes_a_page_for_each_command_or_says_why_not() {
    let folder = Folder::new().file("taken", "");
    folder.run("man new/man1").success();
    let page = |name: &str| std::fs::read_to_string(folder.path("new/man1").join(name)).unwrap();
    assert!(page("outgate.1").contains(r"outgate\-exec(1)"));
    assert!(page("outgate-log-verify.1").contains(r"\-\-key"));
    folder.run("man taken").exits(1).says("cannot be written to \"taken\"");
}
