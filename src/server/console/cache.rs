//! Sharing one rendering among all viewers, and keeping the reading of logs to a small part of one core.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::body::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

const MAX_PARTS: NonZeroUsize = NonZeroUsize::new(64).expect("not zero");
const MAX_READERS: usize = 2;

type Slot = tokio::sync::Mutex<Option<(Instant, Rendered)>>;

/// HTML, or why there is none.
pub(super) type Rendered = Result<Bytes, String>;

pub(super) struct Cache {
    parts: Mutex<LruCache<String, Arc<Slot>>>,
    /// Whatever reads whole runs takes a permit, which bounds the CPU that viewers can use.
    pub readers: Arc<Semaphore>,
}

/// How long a rendering is used.
#[derive(Clone, Copy)]
pub(super) enum Freshness {
    /// A fixed time suits work that is bounded, or that only takes in what is new.
    For(Duration),
    /// Work that grows with a run is reused for a second, or for a hundred times as long as it took if that
    /// is more.
    ByCost,
}

impl Cache {
    pub fn new() -> Self {
        Self { parts: Mutex::new(LruCache::new(MAX_PARTS)), readers: Arc::new(Semaphore::new(MAX_READERS)) }
    }

    /// Gives the cached part, or runs `render` on a thread. The rendering finishes and is kept even if the
    /// viewer leaves.
    pub async fn get(
        &self,
        key: String,
        freshness: Freshness,
        render: impl FnOnce() -> Rendered + Send + 'static,
    ) -> Rendered {
        let slot = self.parts.lock().get_or_insert(key, Arc::default).clone();
        let mut slot = slot.lock_owned().await;
        if let Some((_, rendered)) = slot.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return rendered.clone();
        }
        let turn = match freshness {
            Freshness::ByCost => self.readers.clone().acquire_owned().await.ok(),
            Freshness::For(_) => None,
        };
        let rendering = tokio::task::spawn_blocking(move || {
            let started = Instant::now();
            let rendered = render();
            let lasts = match freshness {
                Freshness::For(time) => time,
                Freshness::ByCost if rendered.is_err() => Duration::from_secs(1),
                Freshness::ByCost => Duration::from_secs(1).max(started.elapsed() * 100),
            };
            drop(turn);
            slot.insert((Instant::now() + lasts, rendered)).1.clone()
        });
        rendering.await.unwrap_or_else(|_| Err("reading the log crashed, which is a fault in outgate".into()))
    }
}
