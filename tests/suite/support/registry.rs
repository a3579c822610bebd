//! Debian's image registry on loopback, for private images and features.

use base64::prelude::{BASE64_STANDARD, Engine};
use indoc::formatdoc;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::engine::{self, Container};
use super::model::{Model, Reply};
use super::servers::{free_port, http, serve_from};
use super::{Lab, rest_of_line};

pub const USER: &str = "operator";
pub const PASSWORD: &str = "made-up-password";
/// The line that `htpasswd -B` writes for them.
const HTPASSWD: &str = "operator:$2b$04$abcdefghijklmnopqrstuuO1jF9ESPL.ukSEZLHaNkHI8/ztECE2C";
const TOKEN: &str = "made-up-token";

pub struct Registry {
    pub host: String,
    /// The value of the header that it accepts.
    authorization: String,
    _container: Container,
}

impl Registry {
    /// It asks for the password itself.
    pub fn with_password() -> Self {
        let auth = json!({"htpasswd": {"realm": "test", "path": "/users"}});
        Self::start(&auth, format!("Basic {}", encoded_login()))
    }

    /// It asks for a token, which its token server gives only for the password.
    pub fn with_tokens() -> Self {
        let token_server = Model::start(|request| {
            let basic = format!("Basic {}", encoded_login());
            let has_scope = request.path.contains("service=features&scope=repository");
            if has_scope && request.headers.get("authorization") == Some(&basic) {
                return Reply::json(200, &json!({"token": TOKEN}));
            }
            Reply::json(401, &json!({"details": "incorrect username or password"}))
        });
        let auth = json!({"silly": {"realm": token_server.url, "service": "features"}});
        Self::start(&auth, format!("Bearer {TOKEN}"))
    }

    fn start(auth: &Value, authorization: String) -> Self {
        let port = free_port();
        let host = format!("127.0.0.1:{port}");
        let config = json!({
            "version": "0.1",
            "storage": {"inmemory": {}},
            "http": {"addr": host},
            "auth": auth,
        });
        let script = formatdoc! {"
            echo '{HTPASSWD}' >/users
            echo '{config}' >/config.yml
            exec docker-registry serve /config.yml
        "};
        Self {
            host,
            authorization,
            _container: serve_from(engine::registry_image(), &[], &script, port),
        }
    }

    /// Stores what `docker login` would, for the lab's user.
    pub fn log_in(&self, lab: &Lab) {
        let config = json!({"auths": {&self.host: {"auth": encoded_login()}}});
        engine::write_docker_config(lab, &config);
    }

    /// Pushes one of the engine's images as `name`, and takes that name off the engine again.
    /// Returns the full name.
    pub fn push(&self, lab: &Lab, image: &str, name: &str) -> String {
        let host = &self.host;
        let pushed = format!("{host}/{name}");
        lab.sh(&formatdoc! {"
            export DOCKER_CONFIG=$PWD/../pusher
            echo {PASSWORD} | docker login --username {USER} --password-stdin {host}
            docker tag {image} {pushed}
            docker push {pushed}
            docker image rm {pushed}
        "});
        pushed
    }

    /// Publishes as the reference CLI does, with the tag `1`. Returns the manifest's digest.
    pub fn publish_feature(&self, name: &str, tar_file: &[u8]) -> String {
        let repository = format!("http://{}/v2/ours/{name}", self.host);
        let login = ("authorization", self.authorization.as_str());
        let upload = |kind: &str, blob: &[u8]| {
            let uploads = format!("{repository}/blobs/uploads/");
            let opened = http("POST", &uploads, &[login], "");
            let location = rest_of_line(&opened.head, "Location: ").trim();
            let url = format!("{location}&digest={}", digest(blob));
            assert_eq!(http("PUT", &url, &[login], blob).status, 201);
            json!({"mediaType": kind, "digest": digest(blob), "size": blob.len()})
        };
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": kind,
            "config": upload("application/vnd.devcontainers", b"{}"),
            "layers": [upload("application/vnd.devcontainers.layer.v1+tar", tar_file)],
        });
        let manifest = manifest.to_string();
        let url = format!("{repository}/manifests/1");
        let stored = http("PUT", &url, &[login, ("content-type", kind)], &manifest);
        assert_eq!(stored.status, 201, "{stored:?}");
        digest(manifest.as_bytes())
    }

    /// What a definition calls a feature that was published here.
    pub fn feature_id(&self, name: &str) -> String {
        format!("{}/ours/{name}:1", self.host)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        engine::untag(&format!("{}/*", self.host));
    }
}

fn encoded_login() -> String {
    BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"))
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}
