//! Real servers on loopback, each in a container of the test's own, and a client for them.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use indoc::formatdoc;
use serde_json::{Value, json};

use super::engine::{Container, docker, servers_image};
use super::wait_until;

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
    let own = [("host", host)]
        .into_iter()
        .filter(|_| headers.iter().all(|(name, _)| *name != "host"));
    own.chain(headers.iter().copied())
        .for_each(|(name, value)| head += &format!("{name}: {value}\r\n"));
    let mut socket = TcpStream::connect(host).unwrap();
    let mut reply = Vec::new();
    // A server that refuses a request need not read the rest of it.
    let _ = (
        socket.write_all(&[head.as_bytes(), b"\r\n", body.as_ref()].concat()),
        socket.read_to_end(&mut reply),
    );
    let reply = String::from_utf8_lossy(&reply);
    let (head, body) = reply
        .split_once("\r\n\r\n")
        .unwrap_or_else(|| panic!("{method} {url}: {reply:?}"));
    Response {
        status: head[9..12].parse().unwrap(),
        head: head.into(),
        body: body.into(),
    }
}

impl Response {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "{self:?}");
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

/// Below the range that the kernel hands out, so that no other test's socket takes it meanwhile.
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

/// With the private repo `ops/control`, which `bot` and `visitor` can write to as well.
pub struct Gitea {
    pub url: String,
    pub bot_token: String,
    _container: Container,
}

impl Gitea {
    pub fn start() -> Self {
        let path = std::env::var_os("PATH").unwrap();
        let program = std::env::split_paths(&path)
            .map(|folder| folder.join("gitea"))
            .find(|path| path.exists());
        let program = program.expect("gitea is not on the PATH; `./bootstrap.sh test` installs it");
        let port = free_port();
        let script = formatdoc! {r#"
              export HOME=/tmp USER=git GITEA_WORK_DIR=/tmp
              mkdir -p /tmp/custom/conf
              printf '%s\n' 'RUN_USER=git' '[server]' HTTP_ADDR=127.0.0.1 HTTP_PORT={port} ROOT_URL=http://127.0.0.1:{port}/ DISABLE_SSH=true \
            '[database]' DB_TYPE=sqlite3 SQLITE_JOURNAL_MODE=WAL '[security]' INSTALL_LOCK=true 'PASSWORD_HASH_ALGO=pbkdf2$1$50' \
            '[webhook]' ALLOWED_HOST_LIST=loopback \
                '[cron.update_checker]' ENABLED=false '[api]' MAX_RESPONSE_ITEMS=2 '[log]' LEVEL=error >/tmp/custom/conf/app.ini
              gitea migrate
              for name in ops bot visitor; do
                gitea admin user create --username $name --password made-up-password --email $name@example.com --must-change-password=false
              done
              exec gitea web
        "#};
        let mount = format!(
            "--volume={}:/usr/local/bin/gitea:ro",
            program.canonicalize().unwrap().display()
        );
        let container = serve(&["--user=1000:1000", &mount], &script, port);
        let mut gitea = Self {
            url: format!("http://127.0.0.1:{port}"),
            bot_token: String::new(),
            _container: container,
        };
        gitea
            .call(
                "ops",
                "POST",
                "/user/repos",
                json!({"name": "control", "private": true, "default_branch": "main"}),
            )
            .json();
        for name in ["bot", "visitor"] {
            gitea
                .on_repo(
                    "ops",
                    "PUT",
                    &format!("/collaborators/{name}"),
                    json!({"permission": "write"}),
                )
                .json();
        }
        let wanted = json!({"name": "agentlab", "scopes": ["write:repository", "write:issue"]});
        gitea.bot_token = gitea
            .call("bot", "POST", "/users/bot/tokens", wanted)
            .json()["sha1"]
            .as_str()
            .unwrap()
            .into();
        gitea
    }

    /// With the credentials in it.
    pub fn git_url(&self) -> String {
        self.url.replace("://", "://ops:made-up-password@") + "/ops/control.git"
    }

    pub fn on_repo(&self, user: &str, method: &str, path: &str, body: Value) -> Response {
        self.call(user, method, &format!("/repos/ops/control{path}"), body)
    }

    pub fn get(&self, path: &str) -> Value {
        self.on_repo("ops", "GET", path, Value::Null).json()
    }

    fn call(&self, user: &str, method: &str, path: &str, body: Value) -> Response {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let login = format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{user}:made-up-password"))
        );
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
