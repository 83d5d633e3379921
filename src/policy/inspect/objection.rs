//! Why a request on an inspected host is refused.

use crate::wire::Reason;
use crate::wire::git::Access;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    NoRule,
    Method,
    MethodOverride,
    TargetOverride,
    BodyOnRead,
    AmbiguousPath,
    WebSocket,
    ForeignCredential,
    Repository(Access),
    ProtectedBranch,
    Lfs,
    UnreadableGit,
}

impl Objection {
    pub fn reason(self) -> Reason {
        match self {
            Self::ForeignCredential => Reason::ForeignCredential,
            _ => Reason::RequestNotAllowed,
        }
    }

    /// For the client. It names no rule and repeats nothing of the request.
    pub fn detail(self) -> &'static str {
        match self {
            Self::NoRule => "No rule allows this method and path on this host.",
            Self::Method => "TRACE, TRACK and CONNECT are never passed on to this host.",
            Self::MethodOverride => "The request overrides its own method, in a header field or its query.",
            Self::TargetOverride => "The request overrides its own path or host in a header field.",
            Self::BodyOnRead => "A GET or HEAD request to this host may not have a body.",
            Self::AmbiguousPath => {
                "The path has a dot segment, or an encoding that servers read differently."
            }
            Self::WebSocket => "No rule allows a WebSocket at this path.",
            Self::ForeignCredential => {
                "The request carries a credential of its own. Send the stand-in or none: the proxy adds the real one."
            }
            Self::Repository(Access::Fetch) => "Fetching from this repository is not allowed.",
            Self::Repository(Access::Push) => "Pushing to this repository is not allowed.",
            Self::ProtectedBranch => "The push would change a protected branch. Push to another branch.",
            Self::Lfs => "Git LFS is not allowed on this host.",
            Self::UnreadableGit => "This git request is malformed or too large to judge.",
        }
    }
}
