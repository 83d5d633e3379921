//! Chromium, driven through its DevTools protocol on a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use base64::Engine;
use serde_json::{Value, json};

use super::super::{wait_until, write};
use super::Lab;

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
    /// Uncaught exceptions, and what the content security policy refused.
    pub errors: Vec<Value>,
    /// The URL of each request that the page has made.
    pub requests: Vec<String>,
}

impl Browser {
    /// It saves downloads in the lab's folder `downloads`.
    pub fn start(lab: &Lab) -> Self {
        const START: &str = "exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
                             --remote-debugging-pipe --user-data-dir=browser 3<&0 4>&1 </dev/null >browser.log 2>&1";
        let mut command = Command::new("sh");
        command.args(["-c", START]).current_dir(lab.path("")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { child, replies, session: Value::Null, calls: 0, errors: Vec::new(), requests: Vec::new() };
        browser.call(
            "Browser.setDownloadBehavior",
            json!({"behavior": "allow", "downloadPath": lab.path("downloads")}),
        );
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))
            ["sessionId"]
            .take();
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1200, 900);
        browser
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"].take()
    }

    /// Waits until a visible element that `selector` finds holds `text`.
    #[track_caller]
    pub fn sees(&mut self, selector: &str, text: &str) {
        let (quoted, wanted) = (json!(selector), json!(text));
        let test = format!(
            "[...document.querySelectorAll({quoted})].some(e => e.checkVisibility() && e.textContent.includes({wanted}))"
        );
        wait_until(&format!("{text:?} in {selector}"), || self.evaluate(&test) == true);
    }

    /// With the mouse, in the middle of the first element that `selector` finds.
    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.sees(selector, "");
        let middle = self.evaluate(&format!(
            "{{ const e = document.querySelector({}); e.scrollIntoView({{block: 'center'}});
                const r = e.getBoundingClientRect(); [r.x + r.width / 2, r.y + r.height / 2] }}",
            json!(selector)
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event =
                json!({"type": kind, "x": middle[0], "y": middle[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Presses a key for each character. A line feed is Enter.
    pub fn keys(&mut self, text: &str) {
        for character in text.chars() {
            let mut event = match character {
                '\n' => json!({"key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13}),
                _ => json!({"key": character, "text": character}),
            };
            for kind in ["keyDown", "keyUp"] {
                event["type"] = json!(kind);
                self.call("Input.dispatchKeyEvent", event.clone());
            }
        }
    }

    pub fn screenshot(&mut self, path: &Path) {
        let shot = self.call("Page.captureScreenshot", json!({}));
        write(
            path,
            base64::engine::general_purpose::STANDARD.decode(shot["data"].as_str().unwrap()).unwrap(),
        );
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        self.child.stdin.as_mut().unwrap().write_all(format!("{call}\0").as_bytes()).unwrap();
        loop {
            let mut message = Vec::new();
            self.replies.read_until(0, &mut message).unwrap();
            let mut message: Value =
                serde_json::from_slice(message.strip_suffix(&[0]).expect("Chromium is running")).unwrap();
            match (message["method"].as_str(), &message["params"]) {
                _ if message["id"] == self.calls => return message["result"].take(),
                (Some("Runtime.exceptionThrown"), params) => self.errors.push(params.clone()),
                (Some("Log.entryAdded"), params) if params["entry"]["source"] == "security" => {
                    self.errors.push(params.clone())
                }
                (Some("Network.requestWillBeSent"), params) => {
                    self.requests.extend(params["request"]["url"].as_str().map(String::from))
                }
                _ => {}
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
