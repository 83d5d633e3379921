//! A reader of the proxy's standard output that can stall, die and come back.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::support::proxy::Setup;
use crate::support::*;

/// The top-level key that a policy needs for this.
pub const TO_STDOUT: &str = "log: {stdout: true}";

/// Passes lines on to the files where the harness looks for the log and for diagnostics.
pub struct LogPipe(Arc<Mutex<Reader>>);

struct Reader {
    folder: PathBuf,
    pipe: Option<File>,
    stalled: bool,
    unfinished: Vec<u8>,
}

impl LogPipe {
    /// Standard error goes into the same pipe, as it does under many supervisors.
    pub fn start(setup: Setup) -> (Self, Proxy) {
        let folder = setup.dir().to_owned();
        std::process::Command::new("mkfifo").arg(folder.join("pipe")).run().success();
        let reader = Reader { pipe: Some(open(&folder)), folder, stalled: false, unfinished: Vec::new() };
        let reader = Arc::new(Mutex::new(reader));
        let weak = Arc::downgrade(&reader);
        thread::spawn(move || {
            while let Some(reader) = weak.upgrade() {
                reader.lock().drain();
                thread::sleep(Duration::from_millis(5));
            }
        });
        (Self(reader), setup.through(&["sh", "-c", r#"exec "$@" >pipe 2>&1"#, "sh"]).start())
    }

    /// Stops reading, and fills the pipe with zeros so that the very next write blocks.
    pub fn stall(&self) {
        let mut reader = self.0.lock();
        reader.stalled = true;
        for filler in [&[0; 4096][..], &[0]] {
            while reader.pipe.as_ref().unwrap().write(filler).is_ok() {}
        }
    }

    pub fn die(&self) {
        self.0.lock().pipe = None;
    }

    pub fn recover(&self) {
        let reader = &mut *self.0.lock();
        reader.pipe.get_or_insert_with(|| open(&reader.folder));
        reader.stalled = false;
    }

    /// Passes on what is in the pipe now.
    pub fn drain(&self) {
        self.0.lock().drain();
    }
}

impl Reader {
    fn drain(&mut self) {
        let Some(mut pipe) = self.pipe.as_ref().filter(|_| !self.stalled) else { return };
        pipe.read_to_end(&mut self.unfinished).expect_err("a pipe that this end can write never ends");
        self.unfinished.retain(|&byte| byte != 0);
        let whole = self.unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        for line in self.unfinished.drain(..whole).as_slice().split_inclusive(|&byte| byte == b'\n') {
            let name = if line.starts_with(b"{") { "stdout" } else { "stderr" };
            // The folder goes away with the proxy.
            File::options()
                .append(true)
                .open(self.folder.join(name))
                .and_then(|mut file| file.write_all(line))
                .ok();
        }
    }
}

fn open(folder: &Path) -> File {
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(folder.join("pipe")).unwrap()
}
