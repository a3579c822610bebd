//! Downloads the files that were uploaded to an issue.
//!
//! Each address is built on the forge's own from the config, so an issue's text cannot choose a
//! host. The token does not follow a redirect to another.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::Regex;
use reqwest::header::{CONTENT_TYPE, LOCATION, USER_AGENT};
use reqwest::{Response, StatusCode, Url};
use serde_json::Value;

use crate::app::tickets::Incoming;
use crate::base::http::{self, DeliveryError};
use crate::model::attachments::{MAX_FILES, OverLimit, safe_name};
use crate::model::integrations::{Forge, ForgeKind};
use crate::store::secrets::Secret;

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REDIRECTS: usize = 3;
const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub struct IssueFiles<'a> {
    pub forge: &'a Forge,
    pub token: &'a Secret,
}

struct Upload {
    name: String,
    url: String,
    may_have_token: bool,
}

enum Download {
    Content {
        bytes: Vec<u8>,
        media_type: String,
    },
    /// Trying again would not help, for this cause.
    LeftOut(String),
}

impl IssueFiles<'_> {
    /// It fails only for a cause that may pass, so that the ticket is taken later, with its files.
    pub async fn attach_all(
        &self,
        issue: &Value,
        incoming: &mut Incoming,
    ) -> Result<(), DeliveryError> {
        let mut uploads = match self.forge.kind {
            ForgeKind::Forgejo | ForgeKind::Gitea => self.on_gitea(issue),
            ForgeKind::GitHub => self.on_github(&incoming.text),
            ForgeKind::GitLab => self.on_gitlab(&incoming.text),
        };
        let mut seen = HashSet::new();
        uploads.retain(|upload| seen.insert(upload.url.clone()));
        for (position, upload) in uploads.iter().enumerate() {
            let download = match incoming.attachments.room() {
                Ok(room) if position < MAX_FILES => self.download(upload, room).await?,
                _ => Download::LeftOut(OverLimit::Files.to_string()),
            };
            match download {
                Download::Content { bytes, media_type } => {
                    incoming.attach(&with_extension(&upload.name, &media_type), bytes);
                }
                Download::LeftOut(cause) => incoming.leave_out(&upload.name, cause),
            }
        }
        Ok(())
    }

    fn on_gitea(&self, issue: &Value) -> Vec<Upload> {
        let front_page = self.forge.front_page().trim_end_matches("/api/v1");
        let mut uploads = Vec::new();
        for asset in issue["assets"].as_array().into_iter().flatten() {
            let id = asset["uuid"].as_str().unwrap_or_default();
            uploads.push(Upload {
                name: asset["name"].as_str().unwrap_or_default().into(),
                url: format!("{front_page}/attachments/{}", encoded(id)),
                may_have_token: true,
            });
        }
        uploads
    }

    /// GitHub's uploads belong to no repo, so a link could be to another client's. The token goes
    /// only with an address that cannot be guessed, which one under `files/` can.
    fn on_github(&self, text: &str) -> Vec<Upload> {
        static LINK: LazyLock<Regex> = LazyLock::new(|| {
            let asset = "assets/[0-9a-f-]{36}";
            let file = "files/[0-9]+/[A-Za-z0-9_][A-Za-z0-9_.+-]*";
            Regex::new(&format!("/user-attachments/(?:{asset}|{file})")).expect("valid")
        });
        let front_page = self.forge.front_page().trim_end_matches("/api/v3");
        let mut uploads = Vec::new();
        for link in LINK.find_iter(text) {
            if text[..link.start()].ends_with(front_page) {
                let path = link.as_str();
                uploads.push(Upload {
                    name: safe_name(path),
                    url: format!("{front_page}{path}"),
                    may_have_token: path.starts_with("/user-attachments/assets/"),
                });
            }
        }
        uploads
    }

    /// The API gives only the uploads of this project.
    fn on_gitlab(&self, text: &str) -> Vec<Upload> {
        static LINK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"/uploads/([0-9a-f]{32})/([^ \t\r\n/)"'<>?#]+)"#).expect("valid")
        });
        let mut uploads = Vec::new();
        for link in LINK.captures_iter(text) {
            let name = percent_decode_str(&link[2]).decode_utf8_lossy();
            // A name of dots alone would lead to another address in the API.
            if name.contains(|letter| letter != '.') {
                uploads.push(Upload {
                    url: format!(
                        "{}/uploads/{}/{}",
                        self.forge.api(),
                        &link[1],
                        encoded(&name)
                    ),
                    name: name.into_owned(),
                    may_have_token: true,
                });
            }
        }
        uploads
    }

    async fn download(&self, upload: &Upload, room: usize) -> Result<Download, DeliveryError> {
        let first = Url::parse(&upload.url).map_err(anyhow::Error::from)?;
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = http::client()?
                .get(url.clone())
                .timeout(DOWNLOAD_TIMEOUT)
                .header(USER_AGENT, "agentlab");
            if upload.may_have_token && url.origin() == first.origin() {
                request = request.bearer_auth(self.token.expose().trim());
            }
            let response = request.send().await?;
            if !response.status().is_redirection() {
                return read(response, room).await;
            }
            let location = response.headers().get(LOCATION);
            let next = location.and_then(|location| url.join(location.to_str().ok()?).ok());
            match next {
                Some(next) if is_sign_in(&next) => {
                    return Ok(Download::LeftOut("the forge asks for a sign-in".into()));
                }
                Some(next) if ["https", first.scheme()].contains(&next.scheme()) => url = next,
                _ => break,
            }
        }
        Ok(Download::LeftOut("its redirects cannot be followed".into()))
    }
}

async fn read(mut response: Response, room: usize) -> Result<Download, DeliveryError> {
    let status = response.status();
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        let message = "one of its files cannot be fetched";
        return Err(DeliveryError::of(status, response.headers(), message));
    }
    if !status.is_success() {
        return Ok(Download::LeftOut(format!("the forge answers {status}")));
    }
    let media_type = response.headers().get(CONTENT_TYPE);
    let media_type = media_type.and_then(|value| value.to_str().ok());
    let media_type = media_type.unwrap_or_default().to_owned();
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if bytes.len() + chunk.len() > room {
            return Ok(Download::LeftOut(OverLimit::Bytes.to_string()));
        }
        bytes.extend(chunk);
    }
    Ok(Download::Content { bytes, media_type })
}

fn is_sign_in(url: &Url) -> bool {
    url.path().ends_with("/login") || url.path().ends_with("/sign_in")
}

/// GitHub names an image only by an id, and an agent's tools tell an image by its extension.
fn with_extension(name: &str, media_type: &str) -> String {
    match media_type.strip_prefix("image/") {
        Some(kind @ ("png" | "jpeg" | "gif" | "webp")) if !name.contains('.') => {
            format!("{name}.{kind}")
        }
        _ => name.into(),
    }
}

fn encoded(name: &str) -> String {
    utf8_percent_encode(name, NOT_IN_A_NAME).to_string()
}
