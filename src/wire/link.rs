//! Where the links of a listing lead.

use url::{Position, Url};

use super::{path, spelling};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link<'a> {
    pub host: &'a str,
    /// This is the path, with the query if there is one.
    pub target: &'a str,
}

/// A listing may have ten thousand links, nearly all to one host, and parsing each would cost more than all else that is
/// done with it.
#[derive(Default)]
pub struct Resolver {
    last: Option<Url>,
}

impl<'a> Link<'a> {
    pub fn of(url: &'a Url) -> Self {
        Self {
            host: url.host_str().unwrap_or_default(),
            target: &url[Position::BeforePath..Position::AfterQuery],
        }
    }

    pub fn path(self) -> &'a str {
        path::split(self.target).0
    }
}

impl Resolver {
    /// Gives what `base.join(link)` would.
    pub fn resolve<'a>(&'a mut self, base: &Url, link: &'a str) -> Option<Link<'a>> {
        let origin = self
            .last
            .as_ref()
            .filter(|last| matches!(last.scheme(), "https" | "http"))
            .map(|last| &last[..Position::BeforePath]);
        let target = origin.and_then(|origin| link.split('#').next()?.strip_prefix(origin));
        match target.filter(|path| path.starts_with('/') && spelling::is_plain(path) && !path.contains("/."))
        {
            Some(target) => Some(Link { target, ..Link::of(self.last.as_ref()?) }),
            None => Some(Link::of(self.last.insert(base.join(link).ok()?))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_leads_where_the_url_parser_says_whatever_came_before_it() {
        let base = Url::parse("https://index.test/simple/a/").unwrap();
        let starts = [
            "https://a.test",
            "https://a.test:8443",
            "HTTPS://A.test",
            "file://a.test",
            "data:",
            "",
            "..",
            "//b.test",
        ];
        let parts = [
            "/",
            "/a-1.0_b~.whl",
            "/..",
            "/.",
            "/%2e%2e",
            ".evil.test",
            "@b.test",
            ":1",
            "?a",
            "#a",
            "\\",
            " ",
            "+",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut resolver = Resolver::default();
        for _ in 0..20_000 {
            let start = starts[random.usize(..starts.len()).saturating_sub(random.usize(..4))];
            let link = (0..random.usize(..4))
                .fold(start.to_owned(), |link, _| link + parts[random.usize(..parts.len())]);
            assert_eq!(
                resolver.resolve(&base, &link),
                base.join(&link).ok().as_ref().map(Link::of),
                "{link}"
            );
        }
    }
}
