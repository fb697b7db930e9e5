//! Chromium, driven through chromedriver's WebDriver protocol.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::Agent;
use xtask::process::{Process, free_port};
use xtask::{install, wait_for};

/// One headless browser window, which can reach only 127.0.0.1.
pub struct Browser {
    http: Agent,
    /// The URL of the WebDriver session.
    session: String,
    _driver: Process,
    _folder: TempDir,
}

impl Browser {
    pub fn start() -> Result<Self> {
        let (chromium, folder, port) = (install::chromium()?, tempfile::tempdir()?, free_port()?);
        let mut command = chromium.command("../lib/chromium/chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", folder.path());
        let mut driver = Process::spawn(&mut command, &folder.path().join("log"))?;
        let http: Agent = Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let address = format!("http://127.0.0.1:{port}");
        driver.wait_until("chromedriver answers", || http.get(format!("{address}/status")).call().is_ok())?;

        // With a pipe, the browser ends when its driver does.
        let mut args = vec!["--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic"];
        args.extend([
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        args.extend((folder.path().metadata()?.uid() == 0).then_some("--no-sandbox"));
        // The script in bin/ works only where the package is installed.
        let options = json!({ "binary": chromium.path.join("lib/chromium/chromium"), "args": args });
        let mut browser =
            Self { http, session: format!("{address}/session"), _driver: driver, _folder: folder };
        let begun = browser
            .send("", json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": options } } }))?;
        browser.session += &format!("/{}", begun["sessionId"].as_str().context("there is no session")?);
        Ok(browser)
    }

    fn send(&self, path: &str, body: Value) -> Result<Value> {
        let mut answer = self.http.post(format!("{}{path}", self.session)).send(body.to_string())?;
        let mut body: Value = serde_json::from_reader(answer.body_mut().as_reader())?;
        ensure!(answer.status().is_success(), "{path}: {}", body["value"]["message"]);
        Ok(body["value"].take())
    }

    pub fn open(&self, port: u16) -> Result<()> {
        self.send("/url", json!({ "url": format!("http://127.0.0.1:{port}/") })).map(drop)
    }

    /// Sets the width of the page, in CSS pixels.
    pub fn resize(&self, width: u32) -> Result<()> {
        let params = json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        self.send(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }),
        )
        .map(drop)
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.send("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// The visible text of all elements that match, with one space for each run of white space.
    pub fn text(&self, selector: &str) -> Result<String> {
        let visible =
            format!("[...document.querySelectorAll({})].filter(it => it.checkVisibility())", json!(selector));
        let text = self.evaluate(&format!("{visible}.map(it => it.innerText).join(' ')"))?;
        Ok(Vec::from_iter(text.as_str().context("it is no text")?.split_whitespace()).join(" "))
    }

    /// Waits until the elements' text matches the regular expression, and returns the text.
    pub fn wait_for_text(&self, selector: &str, pattern: &str) -> Result<String> {
        let (regex, mut text) = (regex::Regex::new(pattern)?, String::new());
        let waited = wait_for(&format!("{selector} to match {pattern}"), || {
            text = self.text(selector)?;
            Ok(regex.is_match(&text))
        });
        waited.with_context(|| format!("it shows: {text}")).map(|()| text)
    }

    pub fn click(&self, selector: &str) -> Result<()> {
        self.act_on(selector, "click", json!({}))
    }

    /// Replaces the text of an input by pressing keys.
    pub fn type_into(&self, selector: &str, text: &str) -> Result<()> {
        const SELECT_ALL_AND_DELETE: &str = "\u{e009}a\u{e000}\u{e003}";
        self.act_on(selector, "value", json!({ "text": format!("{SELECT_ALL_AND_DELETE}{text}") }))
    }

    fn act_on(&self, selector: &str, action: &str, body: Value) -> Result<()> {
        let found = self.send("/element", json!({ "using": "css selector", "value": selector }))?;
        let id =
            found.as_object().and_then(|found| found.values().next()?.as_str()).context("it has no id")?;
        self.send(&format!("/element/{id}/{action}"), body).map(drop)
    }

    /// The warnings and errors in the console since the last call, but for failed requests.
    pub fn console(&self) -> Result<Vec<Value>> {
        let mut lines: Vec<Value> =
            serde_json::from_value(self.send("/se/log", json!({ "type": "browser" }))?)?;
        lines.retain(|line| line["source"] != "network");
        Ok(lines)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.http.delete(&self.session).call();
    }
}
