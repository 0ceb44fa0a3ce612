//! Drives headless Chromium through ChromeDriver's WebDriver protocol.

use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use reqwest::Method;
use serde_json::{Value, json};

pub struct Browser {
    driver: Child,
    /// Kept open, because ChromeDriver exits when its output pipe closes.
    _log: Lines<BufReader<ChildStdout>>,
    url: String,
}

impl Browser {
    pub fn start() -> Self {
        let mut driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(driver.stdout.take().unwrap()).lines();
        let port =
            log.find_map(|line| Some(line.ok()?.split_once("successfully on port ")?.1.replace('.', ""))).unwrap();
        let mut browser = Self { driver, _log: log, url: format!("http://127.0.0.1:{port}/session") };
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --window-size=1400,900";
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let args: Vec<&str> = flags.split_whitespace().chain(as_root).collect();
        let options = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "WARNING" } });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": options } }));
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    pub fn open(&self, file: &Path) {
        self.post("/url", json!({ "url": format!("file://{}", file.display()) }));
    }

    pub fn click(&self, selector: &str) {
        self.post(&format!("/element/{}/click", self.find(selector)), json!({}));
    }

    pub fn type_into(&self, selector: &str, keys: &str) {
        self.post(&format!("/element/{}/value", self.find(selector)), json!({ "text": keys }));
    }

    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = format!("[...document.querySelectorAll({})].map(found => found.textContent)", json!(selector));
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Script errors, and requests that the page's policy stopped.
    pub fn errors(&self) -> Value {
        self.post("/se/log", json!({ "type": "browser" }))
    }

    fn find(&self, selector: &str) -> String {
        let found = self.post("/element", json!({ "using": "css selector", "value": selector }));
        found.as_object().unwrap().values().next().unwrap().as_str().unwrap().to_owned()
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let answer = self.send(Method::POST, path, &body).unwrap();
        assert!(answer.status().is_success(), "{path} {body}: {}", answer.text().unwrap());
        serde_json::from_reader::<_, Value>(answer).unwrap()["value"].take()
    }

    fn send(&self, method: Method, path: &str, body: &Value) -> reqwest::Result<reqwest::blocking::Response> {
        let client = reqwest::blocking::Client::builder().no_proxy().timeout(std::time::Duration::from_secs(180));
        client.build()?.request(method, format!("{}{path}", self.url)).body(body.to_string()).send()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.send(Method::DELETE, "", &json!({}));
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
