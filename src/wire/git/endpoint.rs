//! Which repository and which service a URL names.

use super::{Access, Malformed};
use crate::wire::path::{self, Path, Segment};

/// A request for one of git's services.
pub struct Endpoint {
    /// The name is in lower case and without `.git`, such as `acme/app`.
    pub repository: String,
    pub service: Service,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// `info/refs`, which opens a fetch or a push.
    Discovery(Access),
    UploadPack,
    /// This serves `git archive --remote`.
    UploadArchive,
    ReceivePack,
    /// Its body says whether it downloads or uploads.
    LfsBatch,
    /// A transfer, its verification, or a lock.
    Lfs(Access),
}

impl Endpoint {
    /// `None` if no server would take the request for smart HTTP or LFS.
    pub fn recognise(method: &str, path: &Path<'_>, query: &str) -> Result<Option<Self>, Malformed> {
        if !concerns_git(method, path, query) {
            return Ok(None);
        }
        let plain = |segment| str::from_utf8(Segment::text(segment)).ok().filter(|_| segment.is_plain());
        let segments: Vec<&str> =
            path.segments().iter().map(plain).collect::<Option<_>>().ok_or(Malformed)?;
        let start = (0..segments.len()).find(|&at| segments.get(at..).is_some_and(starts_service));
        let (repository, rest) = start.and_then(|at| segments.split_at_checked(at)).ok_or(Malformed)?;
        let service = Service::parse(method, rest, query).ok_or(Malformed)?;

        let repository = repository.join("/").to_ascii_lowercase();
        let repository = repository.strip_suffix(".git").unwrap_or(&repository);
        if repository.is_empty() || repository.ends_with('/') {
            return Err(Malformed);
        }
        Ok(Some(Self { repository: repository.to_owned(), service }))
    }
}

impl Service {
    /// The only type that this service's request body may have.
    pub fn media_type(self) -> Option<&'static str> {
        match self {
            Self::UploadPack => Some("application/x-git-upload-pack-request"),
            Self::UploadArchive => Some("application/x-git-upload-archive-request"),
            Self::ReceivePack => Some("application/x-git-receive-pack-request"),
            Self::LfsBatch => Some(super::LFS_MEDIA_TYPE),
            Self::Discovery(_) | Self::Lfs(_) => None,
        }
    }

    /// Whether it is a part of a fetch, or for an LFS batch can be.
    pub fn may_fetch(self) -> bool {
        !matches!(self, Self::Discovery(Access::Push) | Self::ReceivePack | Self::Lfs(Access::Push))
    }

    /// A POST may have no query, since web frameworks let one override the body's fields.
    fn parse(method: &str, rest: &[&str], query: &str) -> Option<Self> {
        use Access::{Fetch, Push};
        let is_oid = |text: &str| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        Some(match (method, rest, query) {
            ("GET", ["info", "refs"], "service=git-upload-pack" | "service=git-upload-archive") => {
                Self::Discovery(Fetch)
            }
            ("GET", ["info", "refs"], "service=git-receive-pack") => Self::Discovery(Push),
            ("POST", ["git-upload-pack"], "") => Self::UploadPack,
            ("POST", ["git-upload-archive"], "") => Self::UploadArchive,
            ("POST", ["git-receive-pack"], "") => Self::ReceivePack,
            (_, ["info", "lfs", lfs @ ..] | ["gitlab-lfs", lfs @ ..], _) => match (method, lfs, query) {
                ("POST", ["objects", "batch"], "") => Self::LfsBatch,
                ("GET" | "HEAD", ["objects", oid, ..], _) if is_oid(oid) => Self::Lfs(Fetch),
                ("PUT", ["objects", oid, ..], _) if is_oid(oid) => Self::Lfs(Push),
                ("GET", ["locks"], _) => Self::Lfs(Fetch),
                ("POST", ["locks"] | ["locks", "verify"] | ["locks", _, "unlock"], "") => Self::Lfs(Push),
                ("POST", ["verify"] | ["objects", "verify"] | ["objects", _, "verify"], "") => {
                    Self::Lfs(Push)
                }
                _ => return None,
            },
            _ => return None,
        })
    }
}

fn starts_service(rest: &[&str]) -> bool {
    matches!(
        rest,
        ["git-upload-pack" | "git-upload-archive" | "git-receive-pack" | "gitlab-lfs", ..]
            | ["info", "refs" | "lfs", ..]
    )
}

/// Errs towards yes: an odd spelling of a push must not slip past the git rules to a broad request rule.
fn concerns_git(method: &str, path: &Path<'_>, query: &str) -> bool {
    let pieces: Vec<&[u8]> =
        path.segments().iter().flat_map(Segment::pieces).filter(|piece| !piece.is_empty()).collect();
    // Rails reads `name.json` as `name` with a format.
    let is = |piece: &[u8], name: &str| {
        let stem = piece.split(|&byte| byte == b'.').next().unwrap_or_default();
        stem.eq_ignore_ascii_case(name.as_bytes())
    };
    let has = |names: &[&str]| {
        pieces.windows(names.len()).any(|run| run.iter().zip(names).all(|(piece, name)| is(piece, name)))
    };
    let transfers = has(&["gitlab-lfs", "objects"]) || has(&["info", "lfs", "objects"]);
    let discovers = has(&["info", "refs"]) && path::parameters(query).any(|(name, _)| is(&name, "service"));
    match method {
        // A repository may well hold a file called `git-upload-pack.txt`, and a download sends no pack.
        "GET" | "HEAD" => discovers || transfers || has(&["info", "lfs", "locks"]),
        _ => {
            discovers
                || transfers
                || has(&["info", "lfs"])
                || has(&["git-upload-pack"])
                || has(&["git-upload-archive"])
                || has(&["git-receive-pack"])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recognise(request: &str) -> Result<Option<(String, Service)>, Malformed> {
        let (method, target) = request.split_once(' ').unwrap();
        let (path, query) = path::split(target);
        let endpoint = Endpoint::recognise(method, &Path::parse(path).unwrap(), query)?;
        Ok(endpoint.map(|endpoint| (endpoint.repository, endpoint.service)))
    }

    #[test]
    fn every_spelling_of_a_repository_gives_one_name() {
        let oid = "ab".repeat(32);
        for (request, service) in [
            ("GET /acme/app/info/refs?service=git-upload-pack", Service::Discovery(Access::Fetch)),
            ("GET /Acme/APP.GIT/info/refs?service=git-receive-pack", Service::Discovery(Access::Push)),
            ("POST /acme/app.git/git-upload-pack", Service::UploadPack),
            ("POST /acme/%61pp.git/git-receive-%70ack", Service::ReceivePack),
            ("POST /acme/app.git/info/lfs/objects/batch", Service::LfsBatch),
            (&format!("GET /acme/app.git/info/lfs/objects/{oid}"), Service::Lfs(Access::Fetch)),
            (&format!("PUT /acme/app.git/gitlab-lfs/objects/{oid}/12"), Service::Lfs(Access::Push)),
            ("GET /acme/app.git/info/lfs/locks?path=a", Service::Lfs(Access::Fetch)),
            ("POST /acme/app.git/info/lfs/objects/verify", Service::Lfs(Access::Push)),
            ("POST /acme/app.git/info/lfs/locks/verify", Service::Lfs(Access::Push)),
            ("POST /acme/app.git/info/lfs/locks/7/unlock", Service::Lfs(Access::Push)),
        ] {
            assert_eq!(recognise(request), Ok(Some(("acme/app".to_owned(), service))), "{request}");
        }
    }

    #[test]
    fn an_odd_spelling_is_malformed_and_not_some_other_request() {
        for request in [
            "POST /acme/app/git-receive-pack/",
            "POST /acme/app/git-receive-pack/x",
            "POST /acme/app//git-receive-pack",
            "POST /acme/app/GIT-RECEIVE-PACK",
            "POST /acme/app/git-receive-pack;x",
            "POST /acme/app/git-receive-pack.json",
            "POST /acme/app%2fgit-receive-pack",
            "POST /acme/app/git-receive-%2570ack",
            "POST /acme%2fother/app/git-upload-pack",
            "POST /acme/app/git-upload-pack?service=git-receive-pack",
            "POST /acme/app/git-receive-pack/git-upload-pack",
            "PUT /acme/app/git-receive-pack",
            "POST /git-receive-pack",
            "POST /acme/.git/git-receive-pack",
            "GET /acme/app/info/refs?service=git-upload-pack&service=git-receive-pack",
            "POST /acme/app/info/lfs/objects/batch?operation=upload",
            "DELETE /acme/app/info/lfs/locks",
        ] {
            assert_eq!(recognise(request), Err(Malformed), "{request}");
        }
    }

    #[test]
    fn other_requests_are_left_to_the_request_rules() {
        for request in [
            "GET /",
            "GET /acme/app/archive/main.zip",
            "GET /acme/app/info/refs",
            "GET /a/b/raw/main/git-upload-pack.txt",
        ] {
            assert_eq!(recognise(request), Ok(None), "{request}");
        }
    }
}
