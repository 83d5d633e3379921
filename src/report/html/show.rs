//! How templates write numbers and times.

use std::borrow::Borrow;

use jiff::Timestamp;

use crate::audit::read;
use crate::report::format;

pub fn number(number: impl Borrow<u64>) -> String {
    read::thousands(*number.borrow())
}

pub fn count(number: impl Borrow<u64>, noun: &str) -> String {
    read::count(*number.borrow(), noun)
}

pub fn bytes(bytes: impl Borrow<u64>) -> String {
    format::bytes(*bytes.borrow())
}

pub fn time(time: &Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// How long it is from one time to another.
pub fn span(from: &Timestamp, to: &Timestamp) -> String {
    format::duration(to.as_millisecond().abs_diff(from.as_millisecond()))
}
