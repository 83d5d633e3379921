//! Header fields in their order and their spelling.

/// Fields that concern one connection, not the message (RFC 9110 §7.6.1). Trailers may be dropped, so
/// their announcement goes too.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The fields of one head. Names are compared without regard to case.
///
/// It has no `Debug`, since values may be secrets.
#[derive(Clone, Default)]
pub struct Headers {
    text: Vec<u8>,
    fields: Vec<Field>,
}

/// Offsets into `Headers::text`, where a value follows its name directly.
#[derive(Clone, Copy)]
struct Field {
    name: usize,
    value: usize,
    end: usize,
}

impl Headers {
    pub fn with_capacity(fields: usize, text: usize) -> Self {
        Self { text: Vec::with_capacity(text), fields: Vec::with_capacity(fields) }
    }

    pub(super) fn from_parsed(parsed: &[httparse::Header<'_>], head_len: usize) -> Self {
        let mut headers = Self::with_capacity(parsed.len(), head_len);
        for header in parsed {
            headers.push(header.name, header.value);
        }
        headers
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Each name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.fields
            .iter()
            .map(|field| (&self.text[field.name..field.value], &self.text[field.value..field.end]))
    }

    /// Every name and value that it has had, run together, for a quick search.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The value of each field called `name`.
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.iter().filter(|(found, _)| found.eq_ignore_ascii_case(name.as_bytes())).map(|(_, value)| value)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    /// The members of the comma-separated lists in the fields called `name` (RFC 9110 §5.6.1).
    pub fn list<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.all(name).flat_map(|value| value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
    }

    pub fn lists(&self, name: &str, token: &str) -> bool {
        self.list(name).any(|member| member.eq_ignore_ascii_case(token.as_bytes()))
    }

    /// Adds a field. The caller vouches that `name` is a token and that `value` has no line break.
    pub fn push(&mut self, name: &str, value: &[u8]) {
        let start = self.text.len();
        self.text.extend_from_slice(name.as_bytes());
        self.text.extend_from_slice(value);
        self.fields.push(Field { name: start, value: start + name.len(), end: self.text.len() });
    }

    pub fn remove(&mut self, name: &str) {
        self.retain(|other| !other.eq_ignore_ascii_case(name.as_bytes()));
    }

    /// Keeps the fields whose name `stays`.
    pub fn retain(&mut self, stays: impl Fn(&[u8]) -> bool) {
        self.fields.retain(|field| stays(&self.text[field.name..field.value]));
    }

    /// Replaces any fields of that name.
    pub fn set(&mut self, name: &str, value: &[u8]) {
        self.remove(name);
        self.push(name, value);
    }

    /// Whether the fields called `name` list any coding but `identity`.
    pub fn lists_a_coding(&self, name: &str) -> bool {
        self.list(name).any(|coding| !coding.eq_ignore_ascii_case(b"identity"))
    }

    pub fn accepts_gzip(&self) -> bool {
        self.list("accept-encoding").any(|coding| coding.starts_with(b"gzip") && !coding.ends_with(b"q=0"))
    }

    /// The length of its lines in HTTP/1.
    pub fn encoded_len(&self) -> usize {
        self.fields.iter().map(|field| field.end - field.name + 4).sum()
    }

    /// Whether the message asks for, or agrees to, another protocol.
    pub fn upgrades(&self) -> bool {
        self.lists("connection", "upgrade") && self.contains("upgrade")
    }

    /// Removes the fields that are meant for this hop, those that `Connection` names included.
    /// With `upgrade`, the change of protocol is passed on.
    pub fn remove_hop_by_hop(&mut self, upgrade: bool) {
        // Sorted and searched, since a hostile head can name tens of thousands of them.
        let mut named: Vec<Vec<u8>> = (self.list("connection"))
            .filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"))
            .map(<[u8]>::to_ascii_lowercase)
            .collect();
        named.sort_unstable();
        let text = &self.text;
        self.fields.retain(|field| {
            let name = &text[field.name..field.value];
            let lower = || name.iter().map(u8::to_ascii_lowercase);
            let for_this_hop = HOP_BY_HOP.iter().any(|hop| name.eq_ignore_ascii_case(hop.as_bytes()))
                || named.binary_search_by(|listed| listed.iter().copied().cmp(lower())).is_ok();
            !for_this_hop || (upgrade && name.eq_ignore_ascii_case(b"upgrade"))
        });
        if upgrade {
            self.push("Connection", b"Upgrade");
        }
    }

    /// Removes what a trailer may not say (RFC 9110 §6.5.1), and a client might still obey.
    pub fn remove_unfit_for_trailers(&mut self) {
        if !self.is_empty() {
            self.remove_hop_by_hop(false);
            self.remove("content-length");
            self.remove("set-cookie");
        }
    }

    /// Writes each field on a line of its own, but for those called one of `left_out`.
    pub(super) fn encode(&self, left_out: &[&str], out: &mut Vec<u8>) {
        out.reserve(self.text.len() + 4 * self.fields.len());
        for (name, value) in self.iter() {
            if left_out.iter().any(|other| name.eq_ignore_ascii_case(other.as_bytes())) {
                continue;
            }
            out.extend_from_slice(name);
            out.extend_from_slice(b": ");
            out.extend_from_slice(value);
            out.extend_from_slice(b"\r\n");
        }
    }
}
