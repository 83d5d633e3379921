//! Header fields in their order and their spelling.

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
    pub(super) fn from_parsed(parsed: &[httparse::Header<'_>], head_len: usize) -> Self {
        let mut headers =
            Self { text: Vec::with_capacity(head_len), fields: Vec::with_capacity(parsed.len()) };
        for header in parsed {
            headers.push(header.name, header.value);
        }
        headers
    }

    /// Each name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.fields
            .iter()
            .map(|field| (&self.text[field.name..field.value], &self.text[field.value..field.end]))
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
        let text = &self.text;
        self.fields.retain(|field| !text[field.name..field.value].eq_ignore_ascii_case(name.as_bytes()));
    }
}
