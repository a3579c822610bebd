//! Who gets in to the console and the API.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::support::client::{Client, Passkey};
use crate::support::servers::{Response, http};
use crate::support::{Lab, has, lacks};

fn cookie_of(response: &Response) -> String {
    assert_eq!(response.status, 200, "{response:?}");
    response
        .head
        .split_once("set-cookie: ")
        .unwrap()
        .1
        .split(';')
        .next()
        .unwrap()
        .into()
}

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
            let from = |host: &str, credential: (&str, &str)| {
                let headers = [
                    ("host", host),
                    ("origin", "https://lab.example.com"),
                    credential,
                ];
                http(&method, &format!("{}{filled}", viewer.url), &headers, "{}").status
            };
            let guess = format!(
                "agentlab-{}=guess",
                lab.state().file_name().unwrap().display()
            );
            let tries = [
                ("x", "y"),
                ("authorization", "Bearer guess"),
                ("cookie", &*guess),
            ];
            assert_eq!(
                tries.map(|credential| from("lab.example.com", credential)),
                [401; 3],
                "{method} {path}"
            );
            assert_eq!(from("evil.example.com", ("x", "y")), 403, "{method} {path}");
            if method != "GET" {
                assert_eq!(
                    viewer
                        .send(&method, &filled, r#"{"password": "x", "id": "x"}"#)
                        .status
                        / 100,
                    4,
                    "{method} {path}"
                );
                assert!(
                    !path.starts_with("/api/") || viewer.send(&method, &filled, "{}").status == 403,
                    "{method} {path}"
                );
            }
            walked += 1;
        }
    }
    let expected = "GET /healthz,POST /hooks/git,POST /hooks/alerts/{template},POST /session/link,POST \
        /session/password,POST /session/challenge,POST /session/passkey,GET /assets/{name},GET \
        /sign-in";
    assert_eq!(open.join(","), expected);
    assert!(walked > 50);
    let text = document.to_string();
    for name in text
        .split("#/components/schemas/")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap())
    {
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
    let from = |sender: &str, cookie: &str, path: &str, body: Value| {
        let headers = [
            ("host", &origin[7..]),
            ("origin", sender),
            ("cookie", cookie),
        ];
        let headers: Vec<_> = headers
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .collect();
        http("POST", &format!("{url}{path}"), &headers, body.to_string())
    };
    let post = |cookie: &str, path: &str, body: Value| from(&origin, cookie, path, body);
    let guess = |password: &str| {
        post(
            "",
            "/session/password",
            json!({"name": "Operator", "password": password}),
        )
    };

    let link = json!({"link": lab.run(&["console"]).ok().split_once("link=").unwrap().1});
    assert_eq!(guess("").status, 401);
    let entered = post("", "/session/link", link.clone());
    has(&entered.head, "; HttpOnly; SameSite=Lax");
    assert_eq!(post("", "/session/link", link).status, 401);
    let first = cookie_of(&entered);
    let senders = [
        "",
        "null",
        "http://localhost:1",
        "https://evil.example.com",
        &origin,
    ];
    assert_eq!(
        senders.map(|sender| from(sender, &first, "/api/v1/pause", json!({})).status),
        [403, 403, 403, 403, 200]
    );

    let passkey = Passkey::at(&origin);
    let point = passkey
        .public()
        .key_data()
        .sk_ecdsa_p256()
        .unwrap()
        .ec_point()
        .as_bytes()
        .to_vec();
    let der = [
        hex::decode("3059301306072a8648ce3d020106082a8648ce3d030107034200").unwrap(),
        point,
    ]
    .concat();
    post(
        &first,
        "/account/passkeys",
        json!({"id": "one", "public_key": BASE64_URL_SAFE_NO_PAD.encode(der)}),
    )
    .json();
    assert_eq!(
        post(&first, "/account/password", json!({"password": "short"})).status,
        422
    );
    post(
        &first,
        "/account/password",
        json!({"password": "a made-up password"}),
    )
    .json();
    assert_eq!(post(&first, "/api/v1/resume", json!({})).status, 401);
    let second = cookie_of(&guess("a made-up password"));
    assert_eq!(
        ["a", "b", "c", "d", "e", "a made-up password"].map(|password| guess(password).status),
        [401, 401, 401, 401, 429, 429]
    );

    let answer = |challenge: Value| json!({"assertion": passkey.assertion(&challenge), "challenge": challenge});
    let fresh = answer(post("", "/session/challenge", json!({})).json()["challenge"].take());
    let made_up = answer(json!(
        BASE64_URL_SAFE_NO_PAD.encode("sign in 00 99999999999 00")
    ));
    assert_eq!(
        [fresh.clone(), fresh, made_up].map(|answer| post("", "/session/passkey", answer).status),
        [200, 401, 401]
    );
    let rebound = [("host", "evil.example.com"), ("authorization", "Bearer x")];
    has(
        http("POST", &format!("{url}/session/challenge"), &rebound, "").body,
        "not served under this name",
    );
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
