//! `exec` on a terminal, driven through an interactive shell as a person would.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::confinement::perl;
use crate::job::*;
use crate::support::lab;
use crate::support::*;

pub const PROGRAMS: &[&str] = &["bash", "setsid", "perl"];

pub struct Shell {
    keyboard: File,
    screen: Arc<Mutex<String>>,
    process: Child,
}

impl Shell {
    pub fn open(job: &Job<'_>) -> Self {
        let pty = rustix_openpty::openpty(None, None).unwrap();
        let stream = || pty.user.try_clone().unwrap();
        let mut bash = job.command("setsid");
        bash.args(["--ctty", "bash", "--norc", "--noediting", "-i"])
            .env("PS1", "ready> ")
            .env("TERM", "dumb");
        let process = bash.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();
        let keyboard = File::from(pty.controller);
        let (mut display, screen) = (keyboard.try_clone().unwrap(), Arc::<Mutex<String>>::default());
        let shown = screen.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut bytes) {
                let text = String::from_utf8_lossy(&bytes[..count]);
                print!("{text}");
                shown.lock().push_str(&text);
            }
        });
        let mut shell = Self { keyboard, screen, process };
        shell.sees("ready> ");
        shell
    }

    pub fn types(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn shows(&self, text: &str) -> bool {
        self.screen.lock().contains(text)
    }

    /// Waits for `text`, and forgets the screen up to its end.
    #[track_caller]
    pub fn sees(&mut self, text: &str) -> &mut Self {
        let end = wait_for(text, || self.screen.lock().find(text)) + text.len();
        self.screen.lock().drain(..end);
        self
    }

    #[track_caller]
    pub fn has_status(&mut self, status: u8) -> &mut Self {
        self.sees("ready> ").types("echo status=$?.\n").sees(&format!("status={status}.")).sees("ready> ")
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        let size = rustix::termios::Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        rustix::termios::tcsetwinsize(&self.keyboard, size).unwrap();
        self
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// What a script prints differs from what is typed to run it, so that the echo is not mistaken for it.
const ASKS: &str = r#"sh -c 'echo $((6*7))?; read word; echo "got $word"'"#;

#[test]
#[ignore = "lab"]
fn the_command_has_the_terminal_and_job_control_works() {
    lab::run(PROGRAMS, |lab| {
        for job in Job::both(lab) {
            let exec = format!("outgate exec {ALLOW} --");
            let mut shell = Shell::open(&job);
            shell
                .types(&format!("{exec} sh -c 'tty && echo $((6*7)) > /dev/tty'\n"))
                .sees("/dev/pts/0")
                .sees("42")
                .has_status(0);

            shell
                .types(&format!("{exec} {ASKS}\n"))
                .sees("42?")
                .types("\x1a")
                .sees("Stopped")
                .sees("ready> ");
            shell.types("fg\n").sees("read word").types("one\n").sees("got one").has_status(0);

            // In the background it stops when it reads, and in a pipeline it gets the terminal then.
            shell.types(&format!("set -b; {exec} {ASKS} &\n")).sees("42?").sees("Stopped");
            shell.types("fg\n").sees("fg").sees("read word").types("two\n").sees("got two").has_status(0);
            shell
                .types(&format!("{exec} {ASKS} | cat\n"))
                .sees("42?")
                .types("three\n")
                .sees("got three")
                .has_status(0);

            shell.types(&format!("word=$({exec} sh -c 'echo $((6*7))? >&2; head -n1')\n")).sees("42?");
            shell
                .types("five\n")
                .sees("ready> ")
                .types("echo \"got $word\"\n")
                .sees("got five")
                .sees("ready> ");

            // Commands that are pasted together all reach the shell.
            shell.types(&format!("{exec} sleep 0.5\necho $((7*7))?\n")).sees("49?").sees("ready> ");

            let resized =
                r#"sh -c 'trap "stty size; exit" WINCH; echo $((6*7))?; while :; do sleep 0.05; done'"#;
            shell
                .types(&format!("{exec} {resized}\n"))
                .sees("42?")
                .resize(31, 97)
                .sees("31 97")
                .sees("ready> ");

            shell.types(&format!("{exec} env PS1=in$((1+1)): bash --norc --noediting\n")).sees("in2:");
            shell.types(&format!("{ASKS}\n")).sees("42?").types("\x1a").sees("Stopped").sees("in2:");
            shell.types("fg\n").sees("read word").types("four\n").sees("got four").sees("in2:");
            shell.types("exit 3\n").has_status(3);
        }
    });
}

#[test]
#[ignore = "lab"]
fn ctrl_c_ends_the_command_and_the_script_around_it() {
    lab::run(PROGRAMS, |lab| {
        let job = Job::of_user(lab);
        let waits = "sh -c 'echo $((6*7))?; exec sleep 600'";
        job.write("script", format!("outgate exec {ALLOW} --run key -- {waits}\ntouch went-on\n"));
        let mut shell = Shell::open(&job);
        shell.types("bash script\n").sees("42?").types("\x03").has_status(130);
        assert!(!job.path("went-on").exists());
        assert_eq!(job.proofs("key"), ["before: true", "after: true"]);

        // Redirected, the command does not get the keys, and outgate has the signal from the terminal.
        job.write("script", format!("outgate exec {ALLOW} -- {waits} < /dev/null\ntouch went-on\n"));
        shell.types("bash script\n").sees("42?").types("\x03").has_status(130);
        assert!(!job.path("went-on").exists());

        // The command cannot do that to the script by itself.
        job.write("script", format!("outgate exec {ALLOW} -- sh -c 'kill -INT 0'\ntouch went-on\n"));
        shell.types("bash script\n").has_status(0);
        assert!(job.path("went-on").exists());

        shell.types(&format!("outgate exec {ALLOW} --ttl 1s -- sh -c 'stty raw -echo; sleep 600'; stty -a | grep -o ' icanon'\n"));
        shell.sees("Log: ").sees(" icanon");
    });
}

/// Tries each way to the terminal's input for ever, and keeps what it gets.
const EAVESDROPS: &str = r#"
    use POSIX;
    $SIG{TTOU} = $SIG{TTIN} = 'IGNORE';
    open(my $loot, '>', 'loot');
    open(my $tty, '<', '/dev/tty');
    if (fork) { sleep 600 }
    if (fork) { setpgid(0, 0); tcsetpgrp(fileno $tty, $$) if $ARGV[0] } else { setsid() }
    open(my $ready, '>', "ready$$");
    while (1) { syswrite($loot, $line) if sysread($tty, $line, 100); select(undef, undef, undef, 0.01) }
"#;

#[test]
#[ignore = "lab"]
fn a_command_in_the_background_or_suspended_reads_nothing_that_is_typed_at_the_shell() {
    lab::run(PROGRAMS, |lab| {
        let job = Job::of_user(lab);
        job.write("eavesdrops", EAVESDROPS);
        let mut shell = Shell::open(&job);
        for is_suspended in [false, true] {
            let exec = format!("outgate exec {ALLOW} -- perl eavesdrops");
            shell.types(&if is_suspended { format!("{exec}\n") } else { format!("{exec} grabs &\n") });
            wait_until("the command to listen", || job.outside("ls ready*").stdout.lines().count() == 2);
            if is_suspended {
                shell.types("mine\n");
                wait_until("it to read its own input", || log::text(&job.path("loot")) == "mine\n");
                shell.types("\x1a").sees("Stopped");
            }

            // Nobody reads the terminal for a while, so the command would not have to win a race.
            shell.types("echo $((6*7))?; sleep 1; read word; echo \"got $word\"\n").sees("42?");
            shell.types("secret\n").sees("got secret");
            assert!(!log::text(&job.path("loot")).contains("secret"));
            shell.types("rm ready*; kill %%; fg\n").sees("Log: ").sees("ready> ");
        }
    });
}

#[test]
#[ignore = "lab"]
fn the_screen_gets_every_byte_as_the_command_printed_it() {
    lab::run(PROGRAMS, |lab| {
        let job = Job::of_user(lab);
        let mut shell = Shell::open(&job);
        let exec = format!("outgate exec {ALLOW} --");
        let lines: String = (1..=50_000).map(|number| format!("{number}\r\n")).collect();
        shell.types(&format!("{exec} seq 50000\n")).sees(&lines).has_status(0);

        // An editor moves down with a bare line feed.
        shell.types(&format!("{exec} sh -c 'stty -opost; printf \"a\\nb\\r\\n\"'\n")).sees("a\nb\r\n");
        shell.sees("Log: ").has_status(0);
    });
}

#[test]
#[ignore = "lab"]
fn a_command_in_a_pipeline_gets_a_line_that_it_polls_for_and_leaves_a_pager_its_keys() {
    lab::run(PROGRAMS, |lab| {
        let job = Job::of_user(lab);
        let mut shell = Shell::open(&job);
        let exec = format!("outgate exec {ALLOW} --");
        job.write("polls", r#"$| = 1; print 6*7, "?\n"; select($_ = "\1", undef, undef, undef); print "got ", scalar <STDIN>"#);
        shell.types(&format!("{exec} perl polls | cat\n")).sees("42?").types("one\n").sees("got one");
        shell.has_status(0);

        // Only the child reads here, and Ctrl-D is typed before anything is relayed.
        shell.types(&format!("{exec} timeout 600 sh -c 'echo $((6*7))?; exec wc -c' | cat\n")).sees("42?");
        shell.types("three\n\x04").sees("6\r\n").has_status(0);

        let pager = r#"(read; exec < /dev/tty; stty -icanon; echo $((6*7))?; sleep 1; read -n3; stty icanon; echo "got $REPLY"; touch quit)"#;
        shell.types(&format!("{exec} sh -c 'echo; until [ -e quit ]; do sleep 0.05; done' | {pager}\n"));
        shell.sees("42?").types("two").sees("got two").has_status(0);
    });
}

#[test]
#[ignore = "lab"]
fn runs_that_overlap_leave_the_terminals_modes_as_they_were() {
    lab::run(PROGRAMS, |lab| {
        let job = Job::of_user(lab);
        let exec = format!("outgate exec {ALLOW} --quiet -- sh -c");
        let script = format!(
            "await() {{ until [ -e $1 ]; do sleep 0.05; done; }}
             stty erase ^H; stty -g > before
             {{ {exec} 'stty -g > inside; touch 1; until [ -e 2 ]; do sleep 0.05; done'; touch 3; }} < /dev/tty &
             await 1; {exec} 'touch 2; until [ -e 3 ]; do sleep 0.05; done'
             stty -g | cmp before && cmp before inside"
        );
        job.write("script", script);
        Shell::open(&job).types("bash script\n").has_status(0);
    });
}

#[test]
#[ignore = "lab"]
fn a_terminal_that_takes_no_output_loses_none_and_does_not_outlast_the_ttl() {
    lab::run(PROGRAMS, |lab| {
        let job = Job::of_user(lab);
        let start = |arguments: &str| {
            let pty = rustix_openpty::openpty(None, None).unwrap();
            rustix::termios::tcflow(&pty.user, rustix::termios::Action::OOff).unwrap();
            let mut exec = job.command("setsid");
            exec.args(["--ctty", "sh", "-c", &format!("outgate exec {ALLOW} {arguments} 2> /dev/null")]);
            let stream = || pty.user.try_clone().unwrap();
            (exec.stdin(stream()).stdout(stream()).spawn().unwrap(), pty)
        };
        let (mut slow, pty) = start("-- sh -c 'echo last; touch done'");
        wait_until("the command to end", || job.path("done").exists());
        let (mut expiring, _pty) = start("--ttl 2s -- yes");
        assert_eq!(finish(&mut expiring).code(), Some(124));

        rustix::termios::tcflow(&pty.user, rustix::termios::Action::OOn).unwrap();
        assert!(finish(&mut slow).success());
        drop(pty.user);
        let mut screen = Vec::new();
        File::from(pty.controller).read_to_end(&mut screen).unwrap_err();
        assert_eq!(screen, b"last\r\n");
    });
}

#[test]
#[ignore = "lab"]
fn a_terminal_without_job_control_is_named_as_not_enforced() {
    lab::run(PROGRAMS, |lab| {
        let job = Job::of_user(lab);
        let mut shell = Shell::open(&job);
        shell.types(&format!("setsid --wait outgate exec {ALLOW} -- tty\n")).sees("/dev/console");
        shell.sees("reading what is typed on a terminal").has_status(0);
    });
}

#[test]
#[ignore = "lab"]
fn a_terminal_that_closes_hangs_up_on_the_command() {
    lab::run(PROGRAMS, |lab| {
        let job = Job::of_user(lab);
        let pty = rustix_openpty::openpty(None, None).unwrap();
        let mut exec = job.command("setsid");
        exec.args(["--ctty", "sh", "-c"]);
        exec.arg(format!(
            "trap '' HUP; outgate exec {ALLOW} -- sh -c 'touch ready; cat; exit 7' 2> /dev/null"
        ));
        let mut exec = exec.stdin(pty.user.try_clone().unwrap()).stdout(pty.user).spawn().unwrap();
        wait_until("the command to start", || job.path("ready").exists());
        drop(pty.controller);
        assert_eq!(finish(&mut exec).code(), Some(7));
    });
}

#[test]
#[ignore = "lab"]
fn the_command_cannot_type_into_the_terminal() {
    lab::run(PROGRAMS, |lab| {
        // Root, since a kernel may keep the control from anyone else.
        let job = Job::of_root(lab);
        let mut shell = Shell::open(&job);
        // The kernel ignores the request's upper half, which a careless filter compares.
        for request in [libc::TIOCSTI, libc::TIOCSTI | 1 << 32] {
            let call = format!(
                r#"syscall({}, 0, {request}, $key = $_) == 0 or exit 1 for split //, "touch typed\n"; 1"#,
                libc::SYS_ioctl
            );
            job.write("type", perl(&call));
            shell.types(&format!("outgate exec {ALLOW} -- sh type\n")).has_status(1);
            assert!(!job.path("typed").exists());
            shell.types("sh type\n").sees("ready> ").sees("ready> ");
            std::fs::remove_file(job.path("typed")).unwrap();
        }
    });
}
