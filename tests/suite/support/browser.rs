//! Real Chromium, in a container, driven through WebDriver. It can resolve no name but localhost.

use std::process::Command;
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::engine::{Container, browser_image, docker, peers_image};
use super::servers::{free_port, serve_from};
use super::{Lab, Ran, wait_until};

pub const PHONE: (u32, u32) = (390, 844);
pub const DESKTOP: (u32, u32) = (1280, 860);

pub struct Browser {
    session: String,
    pub container: Container,
}

impl Browser {
    /// With an authenticator that verifies its user.
    pub fn start(size: (u32, u32)) -> Self {
        let port = free_port();
        let options = ["--user=1000:1000", "--env=HOME=/tmp", "--shm-size=512m"];
        let container = serve_from(
            browser_image(),
            &options,
            &format!("exec chromedriver --port={port}"),
            port,
        );
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            container,
        };
        // The container is the sandbox, and has no room for Chromium's own inside it.
        let flags = "--headless;--no-sandbox;--disable-gpu;--disable-quic;--no-proxy-server;--hide-scrollbars;--disable-component-update;--disable-background-networking;--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost";
        let wanted = json!({"goog:chromeOptions": {"args": flags.split(';').collect::<Vec<_>>()}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.send("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        let authenticator = json!({"protocol": "ctap2", "transport": "internal", "hasResidentKey": true, "hasUserVerification": true, "isUserVerified": true});
        browser.send("/webauthn/authenticator", authenticator);
        browser.resize(size);
        browser
    }

    pub fn resize(&self, (width, height): (u32, u32)) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
        );
    }

    pub fn prefer(&self, scheme: &str) {
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Returns the console's address.
    pub fn sign_in(&self, lab: &Lab) -> String {
        let link = lab.run(&["console"]).ok();
        self.open(&link);
        self.press("Sign in");
        self.wait_for("New task");
        link.split_once("/sign-in").unwrap().0.into()
    }

    pub fn open(&self, url: &str) {
        self.send("/url", json!({"url": url}));
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.send("/execute/sync", json!({"script": script, "args": []}))
    }

    pub fn text(&self) -> String {
        let text = self.try_send(
            "/execute/sync",
            json!({"script": "return document.body.innerText", "args": []}),
        );
        text.as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn wait_for(&self, words: &str) {
        wait_until(&format!("the page says {words:?}"), || {
            self.text().contains(words)
        });
    }

    /// Clicks the first link, button or summary with these words, as soon as there is one.
    #[track_caller]
    pub fn press(&self, words: &str) {
        self.act(
            &format!("//*[self::a or self::button or self::summary][normalize-space()='{words}']"),
            "click",
            json!({}),
        );
    }

    /// Presses, and waits for the page that this leads to, which would otherwise replace the next
    /// one opened.
    #[track_caller]
    pub fn leave_by(&self, words: &str) {
        self.run("window.isLeft = true");
        self.press(words);
        let ask = json!({"script": "return window.isLeft ?? false", "args": []});
        wait_until("the page is left", || {
            self.try_send("/execute/sync", ask.clone()) == false
        });
    }

    #[track_caller]
    pub fn fill(&self, label: &str, text: &str) {
        let field = format!(
            "//label[contains(., '{label}')]/*[self::input or self::textarea or self::select]"
        );
        self.act(&field, "value", json!({"text": text}));
    }

    /// What axe finds serious or critical, and whether the page is wider than its window.
    pub fn flaws(&self) -> Value {
        static AXE: OnceLock<String> = OnceLock::new();
        let read = "cat $(npm root --global)/axe-core/axe.min.js";
        let axe = AXE.get_or_init(|| {
            docker(&[
                "run",
                "--rm",
                "--network=none",
                peers_image(),
                "sh",
                "-c",
                read,
            ])
            .ok()
        });
        self.run(&format!(
            "{axe}; return axe.run().then(({{violations, passes}}) => violations
                .filter(({{impact}}) => impact == 'serious' || impact == 'critical')
                .map(({{id, nodes}}) => `${{id}}: ${{nodes[0].html}} ${{nodes[0].failureSummary}}`)
                .concat(passes.length < 10 ? ['axe checked too little'] : [], document.documentElement.scrollWidth > innerWidth ? ['too wide'] : []))"
        ))
    }

    /// Errors of scripts, and what the content security policy has blocked.
    pub fn complaints(&self) -> Vec<Value> {
        let log = self.send("/se/log", json!({"type": "browser"}));
        log.as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["level"] == "SEVERE" && entry["source"] != "network")
            .cloned()
            .collect()
    }

    /// Saves a picture, if `SCREENSHOTS` names a folder.
    pub fn shoot(&self, name: &str) {
        if let Ok(folder) = std::env::var("SCREENSHOTS") {
            let picture = self.devtools("Page.captureScreenshot", json!({}));
            std::fs::write(
                format!("{folder}/{name}.png"),
                BASE64_STANDARD
                    .decode(picture["data"].as_str().unwrap())
                    .unwrap(),
            )
            .unwrap();
        }
    }

    /// A live region may be replaced between finding an element and using it.
    #[track_caller]
    fn act(&self, path: &str, action: &str, body: Value) {
        wait_until(&format!("{path} takes a {action}"), || {
            let found = self.try_send("/element", json!({"using": "xpath", "value": path}));
            // Clear of the bars at the top and the bottom, as a person would have it.
            let scroll = json!({"script": "arguments[0].scrollIntoView?.({block: 'center'})", "args": [found]});
            self.try_send("/execute/sync", scroll);
            let id = found["element-6066-11e4-a52e-4f735466cecf"].as_str();
            id.is_some_and(|id| {
                self.try_send(&format!("/element/{id}/{action}"), body.clone())
                    .is_null()
            })
        });
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.send(
            "/goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
    }

    #[track_caller]
    fn send(&self, path: &str, body: Value) -> Value {
        let answer = self.try_send(path, body);
        assert!(
            answer["stacktrace"].is_null(),
            "{path}: {}",
            answer["message"]
        );
        answer
    }

    fn try_send(&self, path: &str, body: Value) -> Value {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "-H",
            "expect:",
            "--data-binary",
            "@-",
            &format!("{}{path}", self.session),
        ]);
        serde_json::from_str::<Value>(&Ran::of(&mut curl, &body.to_string()).ok()).unwrap()["value"]
            .take()
    }
}

impl Drop for Browser {
    #[expect(
        clippy::print_stderr,
        reason = "a failed test shows what the page said"
    )]
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.text());
        }
    }
}
