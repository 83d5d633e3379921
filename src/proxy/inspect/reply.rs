//! What a reply passes through on its way to the client, in whichever version of HTTP.

use crate::wire::Reason;
use crate::wire::http::{Framing, Headers, ResponseHead};

/// Made for one request. The default changes nothing, and serves a host that is not inspected.
///
/// Give it each interim head, then the final one, then the body's pieces and its end, then any trailers.
/// After an error, nothing more of the reply may reach the client.
#[derive(Default)]
pub struct Reply {
    /// A session cookie would be a credential in the sandbox's hands.
    drops_cookies: bool,
}

impl Reply {
    pub(crate) fn for_credential() -> Self {
        Self { drops_cookies: true }
    }

    pub fn interim(&mut self, head: &mut ResponseHead) {
        self.trailers(&mut head.headers);
    }

    /// Takes the body's framing as it was received, and gives the client's. There, `Chunked` stands for any
    /// length that is not known yet. A Content-Length that no longer holds is removed.
    pub fn head(&mut self, head: &mut ResponseHead, received: Framing) -> Result<Framing, Reason> {
        self.trailers(&mut head.headers);
        Ok(received)
    }

    /// Whether the body, or what follows a 101, must pass through [`Self::piece`] and [`Self::end`].
    pub fn reads_body(&self) -> bool {
        false
    }

    /// Takes some payload off the front of `input`, and gives `out` a bounded amount for the client. Call it
    /// until `input` is empty, and send in between, since a compressed piece can grow a thousandfold.
    pub fn piece(&mut self, input: &mut &[u8], out: &mut dyn FnMut(&[u8])) -> Result<(), Reason> {
        out(std::mem::take(input));
        Ok(())
    }

    /// Gives `out` what was held back. Only for a body that has come whole.
    pub fn end(&mut self, _out: &mut dyn FnMut(&[u8])) -> Result<(), Reason> {
        Ok(())
    }

    pub fn trailers(&mut self, fields: &mut Headers) {
        if self.drops_cookies {
            fields.remove("set-cookie");
        }
    }
}
