//! Starting runs through the control API, which is quicker than a process for each.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// Starts a run, and returns the header line that its clients send.
pub fn start_run(socket: &Path, body: &Value) -> io::Result<String> {
    let body = body.to_string();
    let request = format!(
        "POST /v1/runs HTTP/1.1\r\nHost: outgate\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut stream = UnixStream::connect(socket)?;
    stream.write_all(request.as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let credentials = credentials(&reply).ok_or_else(|| io::Error::other(format!("no run: {reply}")))?;
    Ok(format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(credentials)))
}

fn credentials(reply: &str) -> Option<String> {
    let run: Value = serde_json::from_str(reply.split_once("\r\n\r\n")?.1).ok()?;
    Some(run["proxy_url"].as_str()?.strip_prefix("http://")?.split_once('@')?.0.to_owned())
}
