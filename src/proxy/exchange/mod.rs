//! One request and its response, whichever version of HTTP either side speaks.
//!
//! The pipeline takes the request from `Incoming` through `Screened` to `Outgoing`. [`forward`] then carries it, and the
//! reply comes back through the request's filters.

mod attempt;
mod forward;
mod resend;
mod serve;

pub(super) use forward::Ending;
pub(super) use serve::{Refusal, serve};
