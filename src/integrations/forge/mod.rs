//! A pull request for each task. One pass brings the forge into line with the board, and puts what people have
//! asked for there in the inbox. Nothing that a forge says can approve anything.

mod api;
mod wishes;

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::api::{Api, Cache};
use self::wishes::Page;
pub use self::wishes::{DesiredPullRequest, Pages};
use crate::app::submit::requests::{Relayed, Request};
use crate::base::http::DeliveryError;
use crate::base::{clock, text};
use crate::model::edges::Forge;
use crate::model::names::Sha;
use crate::store::{Database, StateDir};

pub struct Pass {
    pub api: Api,
    pub home: StateDir,
    pub trunk: String,
    /// The wishes take account of every request that had been received.
    pub is_current: bool,
}

/// A pull request that is being followed. It is stored: fields may be added, never changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pull {
    number: u64,
    branch: String,
    /// The last run that had landed when it was opened.
    since: usize,
    /// The generation of the task that it is for.
    #[serde(default)]
    generation: usize,
    /// Digests of what was last written.
    page: String,
    status: String,
    comment: String,
}

/// By task.
pub fn pulls(database: &Database, config: &Forge) -> Result<BTreeMap<String, Pull>> {
    database.notes(&config.api())
}

impl Pass {
    /// One pull request that the forge will not have holds up no other.
    pub async fn make(&mut self, wishes: &[DesiredPullRequest]) -> Result<(), DeliveryError> {
        let (open, mut result) = (self.api.list("/pulls?state=open").await?, Ok(()));
        let mut known = pulls(&self.home.create_database()?, &self.api.config)?;
        for wish in wishes {
            let mut pull = known.remove(&*wish.id);
            let before = pull.clone();
            let followed = self.follow(wish, &mut pull, &open).await;
            match pull {
                _ if pull == before => {}
                Some(pull) => {
                    self.home
                        .create_database()?
                        .note(&self.api.config.api(), &wish.id, &pull)?
                }
                None => self
                    .home
                    .create_database()?
                    .forget(&self.api.config.api(), &wish.id)?,
            }
            match followed {
                Err(setback) if !setback.is_particular => return Err(setback),
                followed => result = result.and(followed),
            }
        }
        result
    }

    async fn follow(
        &mut self,
        wish: &DesiredPullRequest,
        slot: &mut Option<Pull>,
        open: &[Value],
    ) -> Result<(), DeliveryError> {
        if let Some(pull) = slot
            && self
                .is_over(
                    wish,
                    pull,
                    open.iter().any(|found| found["number"] == pull.number),
                )
                .await?
        {
            *slot = None;
        }
        let Some(page) = &wish.page else {
            return Ok(());
        };
        let since = wish.landed.as_ref().map_or(0, |landed| landed.run);
        let pull = match slot {
            Some(pull)
                if pull.since == since
                    && open.iter().any(|found| found["number"] == pull.number) =>
            {
                pull
            }
            None if wish.is_ready => slot.insert(Pull {
                generation: wish.generation,
                ..self.open(page, since, open).await?
            }),
            _ => return Ok(()),
        };
        self.update(pull, page).await?;
        self.heed_reviews(wish, pull.number).await
    }

    async fn is_over(
        &mut self,
        wish: &DesiredPullRequest,
        pull: &mut Pull,
        is_open: bool,
    ) -> Result<bool, DeliveryError> {
        let (id, number) = (&wish.id, pull.number);
        if pull.generation != wish.generation {
            if is_open {
                self.comment(pull, "The task has been deleted.").await?;
                self.close(number).await?;
            }
            return Ok(true);
        }
        if let Some(landed) = wish
            .landed
            .as_ref()
            .filter(|landed| landed.run > pull.since)
        {
            self.comment(pull, &landed.words).await?;
            // GitHub sees a merge that was pushed, and marks it so in its own time.
            if is_open && !(landed.is_merged && self.api.is_github()) {
                self.close(number).await?;
            }
            return Ok(landed.is_final || wish.is_ready);
        }
        let moved = wish.page.as_ref().filter(|page| page.branch != pull.branch);
        if wish.is_cancelled || moved.is_some() {
            if is_open {
                let words = moved.map_or(
                    format!("The task is closed. `agentlab retry {id}` brings it back."),
                    |page| format!("The work goes on in `{}`.", page.branch),
                );
                self.comment(pull, &words).await?;
                self.close(number).await?;
            }
            return Ok(true);
        }
        if is_open {
            return Ok(false);
        }
        let found = match self.api.get(&format!("/pulls/{number}")).await {
            Err(setback) if setback.is_particular => return Ok(true),
            found => found?,
        };
        if found["state"] != "closed" || found["merged"] == true {
            let merged_at = found["merged_at"]
                .as_str()
                .and_then(|at| at.parse::<Timestamp>().ok());
            // A run that ended afterwards has left more.
            return Ok(wish.is_ready
                && merged_at.is_some_and(|at| {
                    wish.ended_at.map(Timestamp::as_second) > Some(at.as_second())
                }));
        }
        let key = self.key(number, "closed");
        let was_relayed = self.home.create_database()?.is_relayed(&key)? == Some(true);
        self.relay(
            &key,
            Request::Cancel { id: id.to_string() },
            format!("whoever closed pull request {number}"),
        )?;
        Ok(was_relayed && self.is_current)
    }

    /// One that is there already is taken over, so a lost reply or a new machine makes no second one.
    async fn open(
        &mut self,
        page: &Page,
        since: usize,
        open: &[Value],
    ) -> Result<Pull, DeliveryError> {
        let is_it = |found: &&Value| {
            let is_ours = found["head"]["repo"]["full_name"]
                .as_str()
                .is_some_and(|name| name.eq_ignore_ascii_case(&self.api.config.repo.0));
            is_ours && found["head"]["ref"] == *page.branch && found["base"]["ref"] == *self.trunk
        };
        let (found, written) = match open.iter().find(is_it) {
            Some(found) => (found.clone(), String::new()),
            None => {
                let request = json!({"head": page.branch, "base": self.trunk, "title": page.title, "body": page.body});
                let made = self.api.write(Method::POST, "/pulls", request).await?;
                tracing::info!(
                    "{} is at {}",
                    page.branch,
                    made["html_url"].as_str().unwrap_or_default()
                );
                (made, text::digest([&page.title, &page.body]))
            }
        };
        let number = found["number"]
            .as_u64()
            .ok_or_else(|| DeliveryError::new("it gave a pull request no number"))?;
        Ok(Pull {
            number,
            branch: page.branch.clone(),
            since,
            generation: 0,
            page: written,
            status: String::new(),
            comment: String::new(),
        })
    }

    async fn update(&mut self, pull: &mut Pull, page: &Page) -> Result<(), DeliveryError> {
        let (written, status) = (
            text::digest([&page.title, &page.body]),
            format!("{} {}", page.head, page.findings),
        );
        if pull.status != status {
            let (state, words) = match page.findings {
                0 => ("success", "No policy findings".into()),
                count => ("failure", text::count(count, "policy finding")),
            };
            let body = json!({"state": state, "context": "agentlab/policy", "description": words});
            self.api
                .write(Method::POST, &format!("/statuses/{}", page.head), body)
                .await?;
            pull.status = status;
        }
        if pull.page != written {
            self.api
                .write(
                    Method::PATCH,
                    &format!("/pulls/{}", pull.number),
                    json!({"title": page.title, "body": page.body}),
                )
                .await?;
            pull.page = written;
        }
        Ok(())
    }

    async fn heed_reviews(
        &mut self,
        wish: &DesiredPullRequest,
        number: u64,
    ) -> Result<(), DeliveryError> {
        let reviews = self.api.list(&format!("/pulls/{number}/reviews")).await?;
        let requests = |review: &Value| {
            matches!(
                review["state"].as_str(),
                Some("CHANGES_REQUESTED" | "REQUEST_CHANGES")
            )
        };
        for (position, review) in reviews.iter().enumerate() {
            let (login, id) = (
                review["user"]["login"].as_str().unwrap_or_default(),
                review["id"].as_u64().unwrap_or_default(),
            );
            // Gitea marks a request as dismissed as soon as its author makes another.
            let is_added_to = reviews[position + 1..]
                .iter()
                .any(|later| requests(later) && later["user"]["login"] == login);
            let asks = requests(review) && (review["dismissed"] != true || is_added_to);
            let (key, credit) = (
                self.key(number, &format!("review {id}")),
                format!("in review {id} of pull request {number}."),
            );
            // The task's own text is what tells a new machine.
            let is_known = wish
                .task
                .as_ref()
                .is_none_or(|task| task.body.contains(&credit));
            if !asks
                || is_known
                || !self.api.config.heeds(login)
                || self.home.create_database()?.is_relayed(&key)?.is_some()
            {
                continue;
            }
            let mut parts = vec![review["body"].as_str().unwrap_or_default().to_owned()];
            for comment in self
                .api
                .list(&format!("/pulls/{number}/reviews/{id}/comments"))
                .await?
            {
                // On Gitea a review can hold other people's replies.
                if comment["user"]["login"] == login {
                    let keys = if self.api.is_github() {
                        ["line", "original_line"]
                    } else {
                        ["position", "original_position"]
                    };
                    let line = keys
                        .iter()
                        .find_map(|key| comment[key].as_u64().filter(|line| *line > 0))
                        .map(|line| format!(", line {line}"));
                    let [path, words] =
                        ["path", "body"].map(|key| comment[key].as_str().unwrap_or_default());
                    parts.push(format!(
                        "On {}{}: {words}",
                        text::line(path),
                        line.unwrap_or_default()
                    ));
                }
            }
            let words = text::clipped(parts.join("\n\n").replace("\r\n", "\n").trim(), 50_000);
            let mut text = format!("{words}\n\nAsked for by {login}, {credit}");
            // Its line numbers are those of the commit that the reviewer saw.
            if let Some(commit) = review["commit_id"]
                .as_str()
                .and_then(|commit| commit.parse::<Sha>().ok())
            {
                text += &format!(
                    " It is about the work as it was at the commit {}.",
                    commit.short()
                );
            }
            self.relay(
                &key,
                Request::Revise {
                    id: wish.id.to_string(),
                    text,
                    update: false,
                },
                login.into(),
            )?;
        }
        Ok(())
    }

    /// Unless it is there already, as after a reply that was lost.
    async fn comment(&mut self, pull: &mut Pull, words: &str) -> Result<(), DeliveryError> {
        let (path, digest) = (
            format!("/issues/{}/comments", pull.number),
            text::digest([words]),
        );
        if pull.comment != digest
            && !self
                .api
                .list(&path)
                .await?
                .iter()
                .any(|comment| comment["body"] == words)
        {
            self.api
                .write(Method::POST, &path, json!({"body": words}))
                .await?;
        }
        pull.comment = digest;
        Ok(())
    }

    async fn close(&mut self, number: u64) -> Result<(), DeliveryError> {
        self.api
            .write(
                Method::PATCH,
                &format!("/pulls/{number}"),
                json!({"state": "closed"}),
            )
            .await
            .map(drop)
    }

    fn key(&self, number: u64, what: &str) -> String {
        format!("{}/pulls/{number} {what}", self.api.config.api())
    }

    fn relay(&self, key: &str, request: Request, by: String) -> Result<()> {
        self.home
            .create_database()?
            .receive(
                key,
                &Relayed {
                    request,
                    by,
                    reply_to: None,
                    seen: None,
                },
                clock::now(),
            )
            .map(drop)
    }
}
