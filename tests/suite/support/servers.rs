//! Real servers on loopback, each in a container of the test's own, and a client for them.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use indoc::formatdoc;
use serde_json::{Value, json};

use super::engine::{Container, docker, servers_image};
use super::{Lab, wait_until};

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

/// Sends exactly these headers, and follows no redirect.
pub fn http(method: &str, url: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Response {
    let (host, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let mut head = format!(
        "{method} /{path} HTTP/1.0\r\ncontent-length: {}\r\n",
        body.as_ref().len()
    );
    if headers.iter().all(|(name, _)| *name != "host") {
        head += &format!("host: {host}\r\n");
    }
    for (name, value) in headers {
        head += &format!("{name}: {value}\r\n");
    }
    let mut socket = TcpStream::connect(host).unwrap();
    let mut reply = Vec::new();
    // A server that refuses a request may close the connection before it has read all of it.
    let _ = socket.write_all(&[head.as_bytes(), b"\r\n", body.as_ref()].concat());
    let _ = socket.read_to_end(&mut reply);
    let reply = String::from_utf8_lossy(&reply);
    let (head, body) = reply
        .split_once("\r\n\r\n")
        .unwrap_or_else(|| panic!("{method} {url}: {reply:?}"));
    Response {
        status: head.split(' ').nth(1).unwrap().parse().unwrap(),
        head: head.into(),
        body: body.into(),
    }
}

impl Response {
    /// The `NAME=value` of the cookie that a successful sign-in has set.
    #[track_caller]
    pub fn cookie(&self) -> String {
        assert_eq!(self.status, 200, "{self:?}");
        let (_, rest) = self.head.split_once("set-cookie: ").unwrap();
        rest.split(';').next().unwrap().into()
    }

    /// Asserts that the request succeeded, and parses the body.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "{self:?}");
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

/// The option for `docker run` that gives a container one of this machine's programs.
pub fn mount_of_program(name: &str) -> String {
    let path = std::env::var_os("PATH").unwrap();
    let mut programs = std::env::split_paths(&path).map(|folder| folder.join(name));
    let Some(program) = programs.find(|path| path.exists()) else {
        panic!("{name} is not on the PATH; `./bootstrap.sh test` installs it");
    };
    let program = program.canonicalize().unwrap();
    format!("--volume={}:/usr/local/bin/{name}:ro", program.display())
}

/// A free port below the range that the kernel hands out, so that no other test's socket takes it
/// before it is used.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(20_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Runs `script` in the servers' image, on the host's network, until it listens on `port`.
pub fn serve(options: &[&str], script: &str, port: u16) -> Container {
    serve_from(servers_image(), options, script, port)
}

pub fn serve_from(image: &str, options: &[&str], script: &str, port: u16) -> Container {
    let server =
        Container::run(&[&["--network=host"], options, &[image, "sh", "-ec", script]].concat());
    wait_until("the server listens", || {
        let is_up = docker(&["inspect", "--format={{.State.Running}}", &server.0]).ok() == "true";
        assert!(is_up, "{}", server.log());
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    server
}

/// A Gitea with the private repo `ops/control`, which `bot` and `visitor` can write to as well.
pub struct Gitea {
    pub url: String,
    pub bot_token: String,
    _container: Container,
}

impl Gitea {
    pub fn start() -> Self {
        let port = free_port();
        let script = formatdoc! {r#"
            export HOME=/tmp USER=git GITEA_WORK_DIR=/tmp
            mkdir -p /tmp/custom/conf
            cat >/tmp/custom/conf/app.ini <<'END'
            RUN_USER=git
            [server]
            HTTP_ADDR=127.0.0.1
            HTTP_PORT={port}
            ROOT_URL=http://127.0.0.1:{port}/
            DISABLE_SSH=true
            LFS_START_SERVER=true
            [database]
            DB_TYPE=sqlite3
            SQLITE_JOURNAL_MODE=WAL
            [security]
            INSTALL_LOCK=true
            PASSWORD_HASH_ALGO=pbkdf2$1$50
            [webhook]
            ALLOWED_HOST_LIST=loopback
            [cron.update_checker]
            ENABLED=false
            [api]
            MAX_RESPONSE_ITEMS=2
            [log]
            LEVEL=error
            END
            gitea migrate
            password='--password made-up-password --must-change-password=false'
            for name in ops bot visitor; do
              gitea admin user create --username $name --email $name@example.com $password
            done
            exec gitea web
        "#};
        let mount = mount_of_program("gitea");
        let container = serve(&["--user=1000:1000", &mount], &script, port);
        let mut gitea = Self {
            url: format!("http://127.0.0.1:{port}"),
            bot_token: String::new(),
            _container: container,
        };
        let repo = json!({"name": "control", "private": true, "default_branch": "main"});
        gitea.call("ops", "POST", "/user/repos", repo).json();
        for name in ["bot", "visitor"] {
            let path = format!("/collaborators/{name}");
            let permission = json!({"permission": "write"});
            gitea.on_repo("ops", "PUT", &path, permission).json();
        }
        let token = json!({"name": "agentlab", "scopes": ["write:repository", "write:issue"]});
        let token = gitea.call("bot", "POST", "/users/bot/tokens", token).json();
        gitea.bot_token = token["sha1"].as_str().unwrap().into();
        gitea
    }

    /// The repo's URL, with the credentials of `ops` in it.
    pub fn git_url(&self) -> String {
        self.url.replace("://", "://ops:made-up-password@") + "/ops/control.git"
    }

    /// Gives the lab's user the password of `ops`, where git's helper `store` looks for it.
    pub fn store_password(&self, lab: &Lab) {
        let credentials = self.git_url().replace("/ops/control.git", "\n");
        lab.write("../home/.git-credentials", &credentials);
    }

    pub fn on_repo(&self, user: &str, method: &str, path: &str, body: Value) -> Response {
        self.call(user, method, &format!("/repos/ops/control{path}"), body)
    }

    pub fn get(&self, path: &str) -> Value {
        self.on_repo("ops", "GET", path, Value::Null).json()
    }

    pub fn call(&self, user: &str, method: &str, path: &str, body: Value) -> Response {
        let credentials = BASE64_STANDARD.encode(format!("{user}:made-up-password"));
        let login = format!("Basic {credentials}");
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let headers = [
            ("authorization", &*login),
            ("content-type", "application/json"),
        ];
        http(
            method,
            &format!("{}/api/v1{path}", self.url),
            &headers,
            body,
        )
    }
}
