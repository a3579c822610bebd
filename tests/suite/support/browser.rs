//! Real Chromium or Firefox, in a container, driven through WebDriver. Every name that it can resolve is of
//! this machine.

use std::process::Command;
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use indoc::indoc;
use serde_json::{Value, json};

use super::engine::{Container, browser_image, docker, firefox_image, peers_image};
use super::servers::{free_port, mount_of_program, serve_from};
use super::{Lab, Ran, array, wait_until};

pub const PHONE: (u32, u32) = (390, 844);
pub const DESKTOP: (u32, u32) = (1280, 860);

const CHROMIUM_FLAGS: [&str; 10] = [
    "--headless",
    // The container is the sandbox, and does not let Chromium make its own inside it.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--disable-component-update",
    "--disable-background-networking",
    // For the tests' own proxy.
    "--ignore-certificate-errors",
    "--host-resolver-rules=MAP lab.test 127.0.0.1, MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost",
];

/// The key under which WebDriver gives an element's id.
const ELEMENT_KEY: &str = "element-6066-11e4-a52e-4f735466cecf";

/// Runs after axe's own source, and returns a list of descriptions.
const FIND_FLAWS: &str = indoc! {"
    return axe.run().then(({violations, passes}) => {
      const flaws = violations
        .filter(({impact}) => impact == 'serious' || impact == 'critical')
        .map(({id, nodes}) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
      if (passes.length < 10) flaws.push('axe checked too little');
      if (document.documentElement.scrollWidth > innerWidth) flaws.push('too wide');
      return flaws;
    })
"};

pub struct Browser {
    session: String,
    pub container: Container,
}

impl Browser {
    /// Starts a browser with a virtual authenticator that verifies its user.
    pub fn start(size: (u32, u32)) -> Self {
        let port = free_port();
        let options = ["--user=1000:1000", "--env=HOME=/tmp", "--shm-size=512m"];
        let container = serve_from(
            browser_image(),
            &options,
            &format!("exec chromedriver --port={port}"),
            port,
        );
        let wanted = json!({
            "goog:chromeOptions": {"args": CHROMIUM_FLAGS},
            "goog:loggingPrefs": {"browser": "ALL"},
        });
        let browser = Self::with_session(container, port, wanted);
        browser.resize(size);
        browser
    }

    /// It cannot be resized, and has no log or screenshots.
    pub fn firefox() -> Self {
        let port = free_port();
        let driver = mount_of_program("geckodriver");
        let options = [
            "--user=1000:1000",
            "--env=HOME=/tmp",
            "--shm-size=512m",
            &driver,
        ];
        let script = format!(
            "exec geckodriver --port={port} --websocket-port={}",
            free_port()
        );
        let container = serve_from(firefox_image(), &options, &script, port);
        let settings = json!({
            "network.dns.disabled": true,
            "network.proxy.type": 0,
            "security.webauth.webauthn_enable_softtoken": true,
            "security.webauth.webauthn_enable_usbtoken": false,
        });
        let options = json!({"args": ["-headless"], "prefs": settings});
        Self::with_session(container, port, json!({"moz:firefoxOptions": options}))
    }

    fn with_session(container: Container, port: u16, wanted: Value) -> Self {
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            container,
        };
        let session = browser.send("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        let authenticator = json!({
            "protocol": "ctap2",
            "transport": "internal",
            "hasResidentKey": true,
            "hasUserVerification": true,
            "isUserVerified": true,
        });
        browser.send("/webauthn/authenticator", authenticator);
        browser
    }

    pub fn resize(&self, size: (u32, u32)) {
        let (width, height) = size;
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
        );
    }

    /// Sets the preferred colour scheme: `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Signs in with a new link, and returns the console's address.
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

    /// Clicks, and waits for the next page to load. Otherwise that load could replace a page that
    /// the test opens afterwards.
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

    /// Presses these keys, wherever the focus is.
    pub fn keys(&self, keys: &str) {
        let mut actions = Vec::new();
        for key in keys.chars() {
            actions.push(json!({"type": "keyDown", "value": key}));
            actions.push(json!({"type": "keyUp", "value": key}));
        }
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": actions});
        self.send("/actions", json!({"actions": [keyboard]}));
    }

    /// Presses the mouse's button near the left edge of an element, and holds it during `meanwhile`.
    pub fn hold(&self, selector: &str, meanwhile: impl FnOnce()) {
        let place = self.run(&format!(
            "const element = document.querySelector({}); element.scrollIntoView({{block: 'center'}});
             const box = element.getBoundingClientRect();
             return [Math.round(box.left + 12), Math.round(box.top + 8)]",
            json!(selector)
        ));
        let mouse = |actions: Value| {
            let mouse = json!({"type": "pointer", "id": "mouse", "actions": actions});
            self.send("/actions", json!({"actions": [mouse]}));
        };
        mouse(json!([
            {"type": "pointerMove", "x": place[0], "y": place[1]},
            {"type": "pointerDown", "button": 0},
        ]));
        meanwhile();
        mouse(json!([{"type": "pointerUp", "button": 0}]));
    }

    /// Waits until a script's expression is true.
    #[track_caller]
    pub fn wait_until(&self, expression: &str) {
        let ask = json!({"script": format!("return Boolean({expression})"), "args": []});
        wait_until(expression, || {
            self.try_send("/execute/sync", ask.clone()) == true
        });
    }

    /// What axe finds serious or critical, and whether the page is wider than its window.
    pub fn flaws(&self) -> Value {
        static AXE: OnceLock<String> = OnceLock::new();
        let axe = AXE.get_or_init(|| {
            let read = "cat $(npm root --global)/axe-core/axe.min.js";
            let image = peers_image();
            docker(&["run", "--rm", "--network=none", image, "sh", "-c", read]).ok()
        });
        self.run(&format!("{axe}; {FIND_FLAWS}"))
    }

    /// Errors of scripts, and what the content security policy has blocked.
    pub fn complaints(&self) -> Vec<Value> {
        let log = self.send("/se/log", json!({"type": "browser"}));
        let mut entries = array(&log).to_vec();
        entries.retain(|entry| entry["level"] == "SEVERE" && entry["source"] != "network");
        entries
    }

    /// Saves a picture, if `SCREENSHOTS` names a folder.
    pub fn shoot(&self, name: &str) {
        if let Ok(folder) = std::env::var("SCREENSHOTS") {
            let screenshot = self.devtools("Page.captureScreenshot", json!({}));
            let encoded = screenshot["data"].as_str().unwrap();
            let png = BASE64_STANDARD.decode(encoded).unwrap();
            std::fs::write(format!("{folder}/{name}.png"), png).unwrap();
        }
    }

    /// Performs a WebDriver action on the element at an XPath. It tries until that works, because
    /// the page may replace the element between finding it and using it.
    #[track_caller]
    fn act(&self, path: &str, action: &str, body: Value) {
        wait_until(&format!("{path} takes a {action}"), || {
            let found = self.try_send("/element", json!({"using": "xpath", "value": path}));
            // Centring the element keeps it clear of the bars at the top and the bottom.
            let scroll = json!({
                "script": "arguments[0].scrollIntoView?.({block: 'center'})",
                "args": [found],
            });
            self.try_send("/execute/sync", scroll);
            let Some(id) = found[ELEMENT_KEY].as_str() else {
                return false;
            };
            let error = self.try_send(&format!("/element/{id}/{action}"), body.clone());
            error.is_null()
        });
    }

    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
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
        curl.args(["-sS", "--noproxy", "*", "-H", "expect:"]);
        curl.args(["-H", "content-type: application/json"]);
        curl.args(["--data-binary", "@-", &format!("{}{path}", self.session)]);
        let reply = Ran::of(&mut curl, &body.to_string()).ok();
        let mut reply: Value = serde_json::from_str(&reply).unwrap();
        reply["value"].take()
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
