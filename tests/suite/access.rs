//! Who gets in to the console and the API.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::support::client::{Client, Passkey};
use crate::support::servers::http;
use crate::support::{Lab, has, lacks, rest_of_line};

/// The only routes that need no credentials.
const OPEN_ROUTES: [&str; 11] = [
    "GET /healthz",
    "GET /livez",
    "POST /hooks/git",
    "POST /hooks/alerts/{template}",
    "POST /hooks/tickets/{desk}",
    "POST /session/link",
    "POST /session/password",
    "POST /session/challenge",
    "POST /session/passkey",
    "GET /assets/{name}",
    "GET /sign-in",
];

#[test]
#[ignore = "needs a Docker engine"]
fn every_route_is_refused_without_credentials_and_a_viewer_changes_nothing() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nconsole: {url: 'https://lab.example.com'}");
    let daemon = lab.up();
    let viewer = Client::new(&lab, &daemon, "viewer");
    let mut open = Vec::new();
    let mut walked = 0;
    let document = viewer.get("/openapi.json");
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let method = method.to_uppercase();
            let filled = path.replace(['{', '}'], "");
            if operation["security"] == json!([]) {
                open.push(format!("{method} {path}"));
                continue;
            }
            let status_for = |host: &str, credential: (&str, &str)| {
                let headers = [
                    ("host", host),
                    ("origin", "https://lab.example.com"),
                    credential,
                ];
                http(&method, &format!("{}{filled}", viewer.url), &headers, "{}").status
            };
            let guessed_cookie = format!("agentlab-{}=guess", lab.repo_name());
            let no_credential = ("x", "y");
            let wrong_credentials = [
                no_credential,
                ("authorization", "Bearer guess"),
                ("cookie", &*guessed_cookie),
            ];
            let route = format!("{method} {path}");
            for credential in wrong_credentials {
                assert_eq!(status_for("lab.example.com", credential), 401, "{route}");
            }
            assert_eq!(
                status_for("evil.example.com", no_credential),
                403,
                "{route}"
            );
            if method != "GET" {
                let response = viewer.send(&method, &filled, r#"{"password": "x", "id": "x"}"#);
                assert!((400..500).contains(&response.status), "{route}");
                if path.starts_with("/api/") {
                    assert_eq!(viewer.send(&method, &filled, "{}").status, 403, "{route}");
                }
            }
            walked += 1;
        }
    }
    assert_eq!(open, OPEN_ROUTES);
    assert!(walked > 50);
    // Every schema that the document refers to is in it.
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(
            document["components"]["schemas"][name].is_object(),
            "{name}"
        );
    }

    let metrics = |headers: &[(&str, &str)]| {
        http("GET", &format!("{}/metrics", viewer.url), headers, "").status
    };
    assert_eq!(metrics(&[]), 200);
    assert_eq!(metrics(&[("x-forwarded-for", "192.0.2.1")]), 401);
    has(
        viewer.send("GET", "/", "").head,
        "content-security-policy: default-src 'none'; script-src 'self';",
    );
    has(
        lab.run(&["console"]).ok(),
        "https://lab.example.com/sign-in?link=",
    );
    lacks(
        lab.everything_stored(),
        viewer.authorization.trim_start_matches("Bearer "),
    );
    lab.run(&["access", "revoke", "a-viewer"]).ok();
    assert_eq!(viewer.send("GET", "/api/v1/status", "").status, 401);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_link_works_once_and_guesses_are_throttled_and_other_pages_cannot_act() {
    let lab = Lab::new();
    has(lab.run(&["console"]).refused(), "start `agentlab up`");
    let daemon = lab.up();
    let url = daemon.url();
    let origin = daemon.url().replace("127.0.0.1", "localhost");
    let post_from = |sender: &str, cookie: &str, path: &str, body: Value| {
        let mut headers = vec![
            ("host", origin.trim_start_matches("http://")),
            ("origin", sender),
            ("cookie", cookie),
        ];
        headers.retain(|(_, value)| !value.is_empty());
        http("POST", &format!("{url}{path}"), &headers, body.to_string())
    };
    let post = |cookie: &str, path: &str, body: Value| post_from(&origin, cookie, path, body);
    let guess = |password: &str| {
        post(
            "",
            "/session/password",
            json!({"name": "Operator", "password": password}),
        )
    };

    let link = json!({"link": rest_of_line(&lab.run(&["console"]).ok(), "link=")});
    assert_eq!(guess("").status, 401);
    let entered = post("", "/session/link", link.clone());
    has(&entered.head, "; HttpOnly; SameSite=Lax");
    assert_eq!(post("", "/session/link", link).status, 401);
    let first = entered.cookie();
    let pause_from = |sender: &str| post_from(sender, &first, "/api/v1/pause", json!({})).status;
    for sender in ["", "null", "http://localhost:1", "https://evil.example.com"] {
        assert_eq!(pause_from(sender), 403, "{sender}");
    }
    assert_eq!(pause_from(&origin), 200);

    let passkey = Passkey::at(&origin);
    post(&first, "/account/passkeys", passkey.registration("one")).json();
    assert_eq!(
        post(&first, "/account/password", json!({"password": "short"})).status,
        422
    );
    let password = json!({"password": "a made-up password"});
    post(&first, "/account/password", password).json();
    assert_eq!(post(&first, "/api/v1/resume", json!({})).status, 401);
    let second = guess("a made-up password").cookie();
    // With the empty password above, these make five wrong ones.
    for wrong in ["a", "b", "c", "d"] {
        assert_eq!(guess(wrong).status, 401);
    }
    assert_eq!(guess("e").status, 429);
    assert_eq!(guess("a made-up password").status, 429);

    let answer = |challenge: Value| {
        json!({
            "assertion": passkey.assertion(&challenge),
            "challenge": challenge,
        })
    };
    let fresh = answer(post("", "/session/challenge", json!({})).json()["challenge"].take());
    let made_up = answer(json!(
        BASE64_URL_SAFE_NO_PAD.encode("sign in 00 99999999999 00")
    ));
    assert_eq!(post("", "/session/passkey", fresh.clone()).status, 200);
    assert_eq!(post("", "/session/passkey", fresh).status, 401);
    assert_eq!(post("", "/session/passkey", made_up).status, 401);
    let rebound = [("host", "evil.example.com"), ("authorization", "Bearer x")];
    has(
        http("POST", &format!("{url}/session/challenge"), &rebound, "").body,
        "not served under this name",
    );
    // The session is made an hour older, which is too old to change its passkeys.
    let database = rusqlite::Connection::open(lab.state().join("state.db")).unwrap();
    database
        .execute("UPDATE passes SET expires = expires - 3600", [])
        .unwrap();
    assert_eq!(
        post(&second, "/account/passkeys/remove", json!({"id": "one"})).status,
        403
    );
    lab.run(&["console", "--role", "viewer"]).ok();
    assert_eq!(post(&second, "/api/v1/resume", json!({})).status, 403);
    post(&second, "/session/end", json!({})).json();
    assert_eq!(post(&second, "/api/v1/resume", json!({})).status, 401);
    lacks(lab.everything_stored(), "a made-up password");
}
