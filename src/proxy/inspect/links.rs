//! The URLs that origins have given to an account, which it may fetch though no grammar has them.

use crate::state::Account;
use crate::wire::link::Link;
use crate::wire::{Host, path, spelling};

/// A request's target that some reply has led to.
pub struct IssuedLink {
    /// It is spelled as the origin did, or else canonically, so that the client's escapes carry nothing.
    pub target: String,
    /// The link may lead out of the entry's `base`.
    pub is_own: bool,
}

#[derive(Hash)]
enum Fact<'a> {
    /// These two have the target in its canonical spelling.
    Link(&'a str),
    OwnLink(&'a str),
    /// The origin spelled a link in this other way.
    Spelling(&'a str),
}

impl IssuedLink {
    pub fn find(account: &Account, host: &Host, target: &str) -> Option<Self> {
        if account.links.is_empty() {
            return None;
        }
        let host = host.to_string();
        let as_linked = [Some(target.to_owned()), of_file_beside(target)];
        as_linked.into_iter().flatten().find_map(|linked| {
            let canonical = spelling::canonical(&linked);
            if !account.links.knows((&host, Fact::Link(&canonical))) {
                return None;
            }
            let is_origins = account.links.knows((&host, Fact::Spelling(&linked)));
            Some(Self {
                target: if is_origins { target.to_owned() } else { spelling::canonical(target).into() },
                is_own: account.links.knows((&host, Fact::OwnLink(&canonical))),
            })
        })
    }

    /// Says whether the link is new. Anyone can have some allowed host link anywhere, so only a link that
    /// `is_vouched_for` by the host that it leads to may leave a `base`.
    pub fn remember(account: &Account, Link { host, target }: Link<'_>, is_vouched_for: bool) -> bool {
        let canonical = spelling::canonical(target);
        if canonical != target {
            account.links.remember((host, Fact::Spelling(target)));
        }
        if is_vouched_for {
            account.links.remember((host, Fact::OwnLink(&canonical)));
        }
        account.links.remember((host, Fact::Link(&canonical)))
    }
}

/// Python's clients add `.metadata` to a file's path to get its metadata (PEP 658).
fn of_file_beside(target: &str) -> Option<String> {
    let path = path::split(target).0;
    Some([path.strip_suffix(".metadata")?, &target[path.len()..]].concat())
}
