//! Opens, updates and closes pull requests until the forge matches the board.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use super::desired::DesiredPullRequest;
use super::inbox::PullInbox;
use super::page::Page;
use super::reviews::{PullOwner, ReviewRelay};
use super::{Api, Pull, pulls};
use crate::app::submit::requests::Request;
use crate::base::http::DeliveryError;
use crate::base::text;
use crate::store::{Database, StateDir};

type Result<T> = std::result::Result<T, DeliveryError>;

/// One pass over the pull requests.
pub struct PullRequestSync {
    pub api: Api,
    pub state_dir: StateDir,
    pub trunk: String,
    /// Whether the desired pull requests take account of every request that had been received.
    pub is_current: bool,
}

/// The pull requests that were open on the forge when the pass began.
struct OpenPulls {
    numbers: HashSet<u64>,
    /// Those that go from a branch of the repo itself to trunk, by that branch.
    by_branch: HashMap<String, Value>,
}

impl PullRequestSync {
    /// A pull request that the forge refuses holds up no other. The first such error is returned.
    pub async fn reconcile_all(&mut self, desired: &[DesiredPullRequest]) -> Result<()> {
        let open = self.open_pulls().await?;
        let forge = self.api.config.clone();
        let mut followed = self
            .with_database(move |database| pulls(database, &forge))
            .await?;
        let mut result = Ok(());
        for desired in desired {
            let mut pull = followed.remove(&*desired.id);
            let before = pull.clone();
            let outcome = self.reconcile(desired, &mut pull, &open).await;
            // What was written before an error is recorded too, so that it is not written again.
            if pull != before {
                self.save(desired.id.to_string(), pull).await?;
            }
            match outcome {
                Err(error) if !error.is_particular => return Err(error),
                Err(error) if result.is_ok() => result = Err(error),
                _ => {}
            }
        }
        result
    }

    async fn open_pulls(&mut self) -> Result<OpenPulls> {
        let mut open = OpenPulls {
            numbers: HashSet::new(),
            by_branch: HashMap::new(),
        };
        for pull in self.api.list("/pulls?state=open").await? {
            if let Some(number) = pull["number"].as_u64() {
                open.numbers.insert(number);
            }
            let head_repo = pull["head"]["repo"]["full_name"]
                .as_str()
                .unwrap_or_default();
            if head_repo.eq_ignore_ascii_case(&self.api.config.repo.0)
                && pull["base"]["ref"] == *self.trunk
                && let Some(branch) = pull["head"]["ref"].as_str()
            {
                open.by_branch.entry(branch.to_owned()).or_insert(pull);
            }
        }
        Ok(open)
    }

    /// `followed` is the task's pull request, if it has one. It is updated as the forge is.
    async fn reconcile(
        &mut self,
        desired: &DesiredPullRequest,
        followed: &mut Option<Pull>,
        open: &OpenPulls,
    ) -> Result<()> {
        if let Some(pull) = followed {
            let is_open = open.numbers.contains(&pull.number);
            if self.finish_if_over(desired, pull, is_open).await? {
                *followed = None;
            }
        }
        let Some(page) = &desired.page else {
            return Ok(());
        };
        let pull = match followed {
            Some(pull)
                if pull.last_landed_run == desired.last_landed_run()
                    && open.numbers.contains(&pull.number) =>
            {
                pull
            }
            None if desired.is_ready => followed.insert(self.open(desired, page, open).await?),
            _ => return Ok(()),
        };
        self.update(pull, page).await?;
        let Some(task) = &desired.task else {
            return Ok(());
        };
        let relay = ReviewRelay {
            api: &mut self.api,
            state_dir: &self.state_dir,
            owner: PullOwner::ControlRepo,
            number: pull.number,
        };
        relay.relay(task).await
    }

    /// Closes a pull request whose task has landed, moved or gone. Returns whether it need no
    /// longer be followed.
    async fn finish_if_over(
        &mut self,
        desired: &DesiredPullRequest,
        pull: &mut Pull,
        is_open: bool,
    ) -> Result<bool> {
        let id = &desired.id;
        let closing_comment = if pull.generation != desired.generation {
            "The task has been deleted.".to_owned()
        } else if let Some(landed) = &desired.landed
            && landed.run > pull.last_landed_run
        {
            self.comment(pull, &landed.comment).await?;
            // GitHub sees a merge that was pushed, and marks it so in its own time.
            let closes_by_itself = landed.is_merged && self.api.is_github();
            if is_open && !closes_by_itself {
                self.close(pull.number).await?;
            }
            return Ok(landed.is_final || desired.is_ready);
        } else if let Some(page) = &desired.page
            && page.branch != pull.branch
        {
            format!("The work goes on in `{}`.", page.branch)
        } else if desired.is_cancelled {
            format!("The task is closed. `agentlab retry {id}` brings it back.")
        } else if is_open {
            return Ok(false);
        } else {
            return self.handle_closed_on_forge(desired, pull.number).await;
        };
        if is_open {
            self.comment(pull, &closing_comment).await?;
            self.close(pull.number).await?;
        }
        Ok(true)
    }

    /// Cancels the task of a pull request that somebody closed without merging. Returns whether
    /// the pull request need no longer be followed.
    async fn handle_closed_on_forge(
        &mut self,
        desired: &DesiredPullRequest,
        number: u64,
    ) -> Result<bool> {
        let found = match self.api.get(&format!("/pulls/{number}")).await {
            Ok(found) => found,
            Err(error) if error.is_particular => return Ok(true),
            Err(error) => return Err(error),
        };
        if found["state"] != "closed" || found["merged"] == true {
            // A run that ended after the merge has left more work, for a new pull request.
            return Ok(desired.is_ready && ended_after_merge(desired, &found));
        }
        let inbox = PullInbox::new(&self.state_dir, &self.api.config, number);
        let was_handled = inbox.has_handled("closed").await?;
        let cancel = Request::Cancel {
            id: desired.id.to_string(),
        };
        let by = format!("whoever closed pull request {number}");
        inbox.receive("closed", cancel, by).await?;
        Ok(was_handled && self.is_current)
    }

    /// One that is there already is taken over, so that a lost reply or a new machine makes no
    /// second one.
    async fn open(
        &mut self,
        desired: &DesiredPullRequest,
        page: &Page,
        open: &OpenPulls,
    ) -> Result<Pull> {
        let mut page_digest = String::new();
        let found = match open.by_branch.get(&page.branch) {
            Some(found) => found.clone(),
            None => {
                let request = json!({
                    "head": page.branch,
                    "base": self.trunk,
                    "title": page.title,
                    "body": page.body,
                });
                let created = self.api.write(Method::POST, "/pulls", request).await?;
                let url = created["html_url"].as_str().unwrap_or_default();
                tracing::info!("{} is at {url}", page.branch);
                page_digest = page.digest();
                created
            }
        };
        let Some(number) = found["number"].as_u64() else {
            return Err(DeliveryError::new("it gave a pull request no number"));
        };
        Ok(Pull {
            number,
            branch: page.branch.clone(),
            last_landed_run: desired.last_landed_run(),
            generation: desired.generation,
            page_digest,
            last_status: String::new(),
            comment_digest: String::new(),
        })
    }

    async fn update(&mut self, pull: &mut Pull, page: &Page) -> Result<()> {
        let status = format!("{} {}", page.head, page.findings);
        if pull.last_status != status {
            let (state, description) = match page.findings {
                0 => ("success", "No policy findings".into()),
                count => ("failure", text::count(count, "policy finding")),
            };
            let body = json!({
                "state": state,
                "context": "agentlab/policy",
                "description": description,
            });
            let path = format!("/statuses/{}", page.head);
            self.api.write(Method::POST, &path, body).await?;
            pull.last_status = status;
        }
        let page_digest = page.digest();
        if pull.page_digest != page_digest {
            self.edit(pull.number, json!({"title": page.title, "body": page.body}))
                .await?;
            pull.page_digest = page_digest;
        }
        Ok(())
    }

    /// Adds a comment, unless it is there already, as it is after a reply was lost.
    async fn comment(&mut self, pull: &mut Pull, comment: &str) -> Result<()> {
        let digest = text::digest([comment]);
        if pull.comment_digest == digest {
            return Ok(());
        }
        let path = format!("/issues/{}/comments", pull.number);
        let existing = self.api.list(&path).await?;
        if !existing.iter().any(|existing| existing["body"] == comment) {
            self.api
                .write(Method::POST, &path, json!({"body": comment}))
                .await?;
        }
        pull.comment_digest = digest;
        Ok(())
    }

    async fn close(&mut self, number: u64) -> Result<()> {
        self.edit(number, json!({"state": "closed"})).await
    }

    async fn edit(&mut self, number: u64, fields: Value) -> Result<()> {
        self.api
            .write(Method::PATCH, &format!("/pulls/{number}"), fields)
            .await?;
        Ok(())
    }

    /// Records a task's pull request, or that it no longer has one.
    async fn save(&self, task: String, pull: Option<Pull>) -> Result<()> {
        let kind = self.api.config.api();
        self.with_database(move |database| match pull {
            Some(pull) => database.note(&kind, &task, &pull),
            None => database.forget(&kind, &task),
        })
        .await
    }

    async fn with_database<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.state_dir.with_database(work).await?)
    }
}

impl DesiredPullRequest {
    /// Returns 0 if no run has landed.
    fn last_landed_run(&self) -> usize {
        self.landed.as_ref().map_or(0, |landed| landed.run)
    }
}

impl Page {
    fn digest(&self) -> String {
        text::digest([&self.title, &self.body])
    }
}

/// The forge reports whole seconds.
fn ended_after_merge(desired: &DesiredPullRequest, pull: &Value) -> bool {
    let merged_at = pull["merged_at"].as_str().unwrap_or_default();
    match (desired.ended_at, merged_at.parse::<Timestamp>()) {
        (Some(ended_at), Ok(merged_at)) => ended_at.as_second() > merged_at.as_second(),
        _ => false,
    }
}
