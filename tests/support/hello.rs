//! ClientHellos made by hand (RFC 8446, section 4.1.2), including ones that no TLS library would send.

const SERVER_NAME: u16 = 0;
const SIGNATURE_ALGORITHMS: u16 = 13;
const PADDING: u16 = 21;
const MAX_RECORD: usize = 16 * 1024;

/// Extensions appear in the order in which they are added.
#[derive(Clone)]
pub struct Hello {
    extensions: Vec<u8>,
}

impl Hello {
    pub fn new(name: &str) -> Self {
        Self::nameless().names(&[name])
    }

    pub fn nameless() -> Self {
        Self { extensions: Vec::new() }.extension(SIGNATURE_ALGORITHMS, &[0, 2, 4, 3])
    }

    /// Adds one `server_name` extension that lists all of `names`.
    pub fn names(self, names: &[&str]) -> Self {
        let entry = |name: &&str| [vec![0], prefixed(2, name.as_bytes())].concat();
        self.extension(SERVER_NAME, &prefixed(2, &names.iter().flat_map(entry).collect::<Vec<_>>()))
    }

    pub fn padding(self, length: usize) -> Self {
        self.extension(PADDING, &vec![0; length])
    }

    pub fn extension(mut self, kind: u16, data: &[u8]) -> Self {
        self.extensions.extend(kind.to_be_bytes());
        self.extensions.extend(prefixed(2, data));
        self
    }

    /// The hello in as few records as it fits.
    pub fn bytes(&self) -> Vec<u8> {
        self.message().chunks(MAX_RECORD).flat_map(Self::record).collect()
    }

    /// The handshake message, without record framing.
    pub fn message(&self) -> Vec<u8> {
        let (version, random, session) = ([3, 3], [7; 32], [0]);
        let (suites, compression) = ([0, 4, 0x13, 0x01, 0xc0, 0x2b], [1, 0]);
        let extensions = prefixed(2, &self.extensions);
        let body = [&version[..], &random, &session, &suites, &compression, &extensions].concat();
        [vec![1], prefixed(3, &body)].concat()
    }

    /// One handshake record around a piece of a message.
    pub fn record(fragment: &[u8]) -> Vec<u8> {
        [vec![22, 3, 1], prefixed(2, fragment)].concat()
    }
}

fn prefixed(width: usize, data: &[u8]) -> Vec<u8> {
    [&(data.len() as u64).to_be_bytes()[8 - width..], data].concat()
}
