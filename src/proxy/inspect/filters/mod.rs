//! What a reply passes through on its way to the client.
//!
//! A judge or the credential adds a [`Filter`] to a request's [`Filters`], and the reply passes them in that order.

mod chain;
mod challenge;
mod cookies;
mod download;
mod held;
mod listing;
mod messages;
mod package_file;
mod packages;
mod ranges;
mod scrub;
mod scrubber;
mod seal;
mod sift;
mod unpack;

pub use chain::{Filter, Filters};
pub(super) use challenge::NoteLogin;
pub(super) use cookies::DropCookies;
pub(super) use download::{Fact, PendingDownload, location};
pub(super) use packages::{DATED_JSON, PackageRequest};
pub(super) use ranges::Ranges;
pub use scrub::Scrub;
pub(super) use unpack::ask_for_a_readable_reply;
