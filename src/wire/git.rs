//! Git's smart HTTP and LFS: what a request asks for, and how to tell git that it was refused.
//!
//! See gitprotocol-http(5), gitprotocol-pack(5) and the LFS batch and locking APIs.

mod endpoint;
mod fetch;
mod index;
mod lfs;
mod packet;
mod push;

pub use endpoint::{Endpoint, Service};
pub use fetch::Fetch;
pub use index::{IndexEntry, index_entries, index_entries_where, write_index};
pub use lfs::{DownloadBatch, LFS_MEDIA_TYPE, batch_access, lfs_error, offered_downloads};
pub use push::{PUSH_RESULT_MEDIA_TYPE, Push, is_ref};

/// What a request does to a repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Fetch,
    Push,
}

/// A request that is meant for git, but that a server might read in another way than outgate does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a well-formed git request")]
pub struct Malformed;
