//! A registry's listing of a package, read and edited as it streams past. Only one member of it is held at a time.

mod html;
mod json;
mod lines;
mod member;

pub use member::{Edit, ListedFile, Member, Unreadable};

/// The largest real members are a README, or a version that embeds one.
const MAX_MEMBER: usize = 8 << 20;
/// A member that has grown past this is tried again only once it has doubled, so that the work stays linear.
const EAGER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// This is npm's document of a package, in its full or its short form.
    Npm,
    /// These are the JSON of PEP 691, and that of `/pypi/NAME/json`.
    PypiJson,
    /// This is the page of PEP 503.
    Html,
    /// This is a file of Cargo's sparse index.
    Cargo,
}

pub struct Scanner {
    syntax: Syntax,
    /// These bytes are the start of a member that has not ended yet.
    held: Vec<u8>,
    tried_len: usize,
}

enum Syntax {
    Json(json::Walk),
    Html,
    Lines,
}

impl Scanner {
    pub fn new(format: Format) -> Self {
        let syntax = match format {
            Format::Npm => Syntax::Json(json::Walk::of_npm()),
            Format::PypiJson => Syntax::Json(json::Walk::of_pypi()),
            Format::Html => Syntax::Html,
            Format::Cargo => Syntax::Lines,
        };
        Self { syntax, held: Vec::new(), tried_len: 0 }
    }

    /// Calls `visit` with each member that ends in this piece, and adds what stays of the listing to `output`.
    pub fn read(
        &mut self,
        piece: &[u8],
        visit: &mut dyn FnMut(Member) -> Edit,
        output: Option<&mut Vec<u8>>,
    ) -> Result<(), Unreadable> {
        self.held.extend_from_slice(piece);
        if self.tried_len > EAGER_BYTES && self.held.len() < MAX_MEMBER.min(2 * self.tried_len) {
            return Ok(());
        }
        self.scan(member::Pass { visit, output, is_last: false })?;
        if self.held.len() > MAX_MEMBER { Err(Unreadable) } else { Ok(()) }
    }

    /// Fails if the listing is not complete.
    pub fn finish(
        &mut self,
        visit: &mut dyn FnMut(Member) -> Edit,
        output: Option<&mut Vec<u8>>,
    ) -> Result<(), Unreadable> {
        self.scan(member::Pass { visit, output, is_last: true })
    }

    fn scan(&mut self, mut pass: member::Pass<'_, '_>) -> Result<(), Unreadable> {
        let used = match &mut self.syntax {
            Syntax::Json(walk) => walk.read(&self.held, &mut pass)?,
            Syntax::Html => html::read(&self.held, &mut pass),
            Syntax::Lines => lines::read(&self.held, &mut pass)?,
        };
        self.held.drain(..used);
        self.tried_len = self.held.len();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Drops each member that has `new` in it. Gives the links and what is left, which no split may change.
    fn without_new(format: Format, listing: &str) -> (Vec<String>, String) {
        let in_pieces_of = |size: usize| {
            let mut links = Vec::new();
            let mut visit = |member| match member {
                Member::File(ListedFile { id, .. })
                | Member::Time { version: id, .. }
                | Member::Version(id)
                    if id.contains("new") =>
                {
                    Edit::Drop
                }
                Member::File(file) => {
                    links.extend(file.link);
                    Edit::Keep
                }
                Member::Tag { .. } => Edit::Replace("old".into()),
                _ => Edit::Keep,
            };
            let mut scanner = Scanner::new(format);
            let mut output = Vec::new();
            for piece in listing.as_bytes().chunks(size) {
                scanner.read(piece, &mut visit, Some(&mut output)).unwrap();
            }
            scanner.finish(&mut visit, Some(&mut output)).unwrap();
            (links, String::from_utf8(output).unwrap())
        };
        let whole = in_pieces_of(listing.len());
        assert_eq!(in_pieces_of(1), whole);
        assert_eq!(in_pieces_of(7), whole);
        whole
    }

    #[test]
    fn only_the_registrys_own_parts_of_an_npm_document_count() {
        let listing = r#"{"readme": "\"versions\": \ud800", "size": 120, "dist-tags": {"latest": "new"}, "versions": {
            "new": {"dist": {"tarball": "/new.tgz"}},
            "old": {"config": {"dist": {"tarball": "/no"}}, "dist": {"size": 1, "tarball": "\/a.tgz"}}, "newer": 1},
            "time": {"unpublished": {}, "new": "2027-01-01T00:00:00Z"}}"#;
        let left = r#"{"readme": "\"versions\": \ud800","size": 120,"dist-tags": {"latest": "old"},"versions": {"old": {"config": {"dist": {"tarball": "/no"}}, "dist": {"size": 1, "tarball": "\/a.tgz"}}},"time": {"unpublished": {}}}"#;
        assert_eq!(without_new(Format::Npm, listing), (vec!["/a.tgz".into()], left.into()));
    }

    #[test]
    fn files_leave_both_of_pythons_json_forms() {
        let listing = r#"{"versions":["new","old"],"files":[{"filename":"new"},{"filename":"a","url":"/a"}],"releases":{"1":[{"filename":"new"}]}}"#;
        let left = r#"{"versions":["old"],"files":[{"filename":"a","url":"/a"}],"releases":{"1":[]}}"#;
        assert_eq!(without_new(Format::PypiJson, listing), (vec!["/a".into()], left.into()));
    }

    #[test]
    fn a_link_leaves_a_page_with_its_text() {
        let kept = "<a data-requires-python=\">=3\" href=\"a.whl?b=1&amp;c=2#sha256=0\">a</a>\n<A\nHREF = ../b&#43;.zip>";
        let (links, left) =
            without_new(Format::Html, &format!("<a href='/n%65w.whl' title='<a href=x>y</a>'>new</a>{kept}"));
        assert_eq!(links, ["a.whl?b=1&c=2#sha256=0", "../b+.zip"]);
        assert_eq!(left, kept);
    }

    #[test]
    fn a_line_leaves_cargos_index_with_or_without_its_end() {
        let (_, left) =
            without_new(Format::Cargo, "{\"vers\":\"new\"}\n{\"vers\":\"1\"}\r\n\n{\"vers\":\"new\"}");
        assert_eq!(left, "{\"vers\":\"1\"}\r\n\n");
    }

    #[test]
    fn what_is_no_whole_listing_is_unreadable() {
        let endless = format!("{{\"readme\": \"{}", "a".repeat(MAX_MEMBER));
        for listing in ["", "[]", "<html>", r#"{"versions": {"1": {}"#, "{} {}", r#"{"a": [}"#, &endless] {
            let mut scanner = Scanner::new(Format::Npm);
            let read = scanner.read(listing.as_bytes(), &mut |_| Edit::Keep, None);
            assert_eq!(read.and_then(|()| scanner.finish(&mut |_| Edit::Keep, None)), Err(Unreadable));
        }
    }
}
