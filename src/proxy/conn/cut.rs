//! Stopping another task's work, with a reason.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::Poll;

use futures_util::task::AtomicWaker;

use crate::wire::Reason;

/// One piece of work at a time can wait on it.
#[derive(Default)]
pub struct CutSwitch {
    reason: OnceLock<Reason>,
    task: AtomicWaker,
}

impl CutSwitch {
    /// The first reason stands.
    pub fn cut(&self, reason: Reason) {
        if self.reason.set(reason).is_ok() {
            self.task.wake();
        }
    }

    pub fn reason(&self) -> Option<Reason> {
        self.reason.get().copied()
    }

    /// Drives `work`, which takes no further step after a cut. It comes pinned because a future that
    /// is passed by value is stored twice.
    pub fn unless_cut<T, E: From<Reason>>(
        &self,
        mut work: Pin<&mut impl Future<Output = Result<T, E>>>,
    ) -> impl Future<Output = Result<T, E>> {
        poll_fn(move |cx| {
            self.task.register(cx.waker());
            match self.reason() {
                Some(reason) => Poll::Ready(Err(reason.into())),
                None => work.as_mut().poll(cx),
            }
        })
    }
}
