//! The thread that keeps the mirrors up to date while the command runs.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::mirror::Mirror;
use crate::sandbox::exec::channel::{is_readable, wait_readable};

/// Closing a watch makes the kernel wait for longer than the shortest commands take, so those are only polled.
const POLLED_AT_FIRST: Duration = Duration::from_millis(30);
const FIRST_POLL: Duration = Duration::from_millis(1);
/// The files are polled this often if the user has no inotify watches left.
const POLL: Duration = Duration::from_millis(20);

pub struct Follower {
    /// The thread ends when this is closed.
    stop: PipeWriter,
    thread: JoinHandle<Vec<Mirror>>,
}

struct Watches {
    events: OwnedFd,
    /// The mirror that each watch belongs to.
    mirrors: HashMap<i32, usize>,
}

impl Follower {
    pub fn start(mirrors: Vec<Mirror>) -> io::Result<Self> {
        let (stopped, stop) = io::pipe()?;
        let thread = thread::Builder::new().name("mirror".into()).spawn(move || follow(mirrors, &stopped))?;
        Ok(Self { stop, thread })
    }

    /// Stops the thread and gives back its mirrors, or `None` if it has crashed.
    pub fn stop(self) -> Option<Vec<Mirror>> {
        drop(self.stop);
        self.thread.join().ok()
    }
}

fn follow(mut mirrors: Vec<Mirror>, stopped: &PipeReader) -> Vec<Mirror> {
    let started = Instant::now();
    while started.elapsed() < POLLED_AT_FIRST {
        if wait_readable([stopped.as_fd()], Some(FIRST_POLL)) {
            return mirrors;
        }
        mirrors.iter_mut().for_each(|mirror| drop(mirror.update_all()));
    }

    let watches = Watches::on(&mirrors).ok();
    let mut due: BTreeSet<usize> = (0..mirrors.len()).collect();
    while !is_readable(stopped) {
        // A mirror that is stuck is tried again even if nothing happens.
        due.retain(|&number| !mirrors[number].update_all().is_empty() || watches.is_none());
        let events = watches.iter().map(|watches| watches.events.as_fd());
        wait_readable(events.chain([stopped.as_fd()]), (!due.is_empty()).then_some(POLL));
        if let Some(watches) = &watches {
            due.extend(watches.changed());
        }
    }
    mirrors
}

impl Watches {
    fn on(mirrors: &[Mirror]) -> io::Result<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let kinds = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::CLOSE_WRITE;
        let mut watches = HashMap::new();
        for (number, mirror) in mirrors.iter().enumerate() {
            for folder in mirror.folders() {
                watches.insert(inotify::add_watch(&events, &folder, kinds)?, number);
            }
        }
        Ok(Self { events, mirrors: watches })
    }

    /// It reads only so much, since a command can make events without end.
    fn changed(&self) -> BTreeSet<usize> {
        const MOST_EVENTS: usize = 1024;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        let mut changed = BTreeSet::new();
        for count in 0.. {
            let Ok(event) = reader.next() else { break };
            match self.mirrors.get(&event.wd()) {
                Some(number) => changed.extend([number]),
                // The kernel has dropped some.
                None => changed.extend(self.mirrors.values()),
            }
            if count >= MOST_EVENTS && reader.is_buffer_empty() {
                break;
            }
        }
        changed
    }
}
